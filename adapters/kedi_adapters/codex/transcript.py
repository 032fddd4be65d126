"""What the model is owed about its calls, beyond what Codex's own history says.

An interrupt makes Codex record "aborted by user" for each open call, even one whose result came
in time, and it forgets the calls that a script had made. The thread can't be edited, so the true
results are put in as each request passes the relay.
"""

import json
import re

import attrs

from kedi_actors.events import new_message_id
from kedi_actors.port import Port, ToolCall
from kedi_adapters.codex.rpc import Json

_ABORTED = re.compile(r"(Wall time: .*\n)?aborted( by user.*)?")
_RUN_BY_CODEX_ALONE = ("exec", "wait", "write_stdin")
_CUT_OFF = "Cut off while running, because the task was redirected: effects unknown."
_LISTED = {
    "type": "message",
    "role": "user",
    "content": [{"type": "input_text", "text": "What became of calls that you made earlier:"}],
}


@attrs.define
class Transcript:
    _asked: dict[str, str] = attrs.Factory(dict)
    """The names of the last response's calls, by id, until a request has answered them."""
    _unseen: dict[str, ToolCall] = attrs.Factory(dict)
    """The calls that have gone to the port, until a request has followed their end."""
    _ended: set[str] = attrs.Factory(set)
    _due: dict[str, str | None] = attrs.Factory(dict)
    """Outputs to replace. None where Codex's own holds, unless it says that it aborted."""
    _corrected: dict[tuple[str, str | None], object] = attrs.Factory(dict)
    """By the ids of the call and of its output, since some models use a call id again."""
    notices: dict[str, str] = attrs.Factory(dict)
    """Lines that must lead the outputs of Codex's own calls, or of the script that made them."""

    def responded(self, items: list[Json]) -> None:
        self._asked = {item["call_id"]: item.get("name", "") for item in items if "call_id" in item}

    def began(self, call: ToolCall) -> None:
        self._unseen[call.id] = call

    def ended(self, call_id: str) -> None:
        self._ended.add(call_id)

    def sent(self) -> list[str]:
        """A request is leaving. Returns the ids of the results that it's the first to carry."""
        carried, self._ended, self._asked = list(self._ended), set(), {}
        for call_id in carried:
            self._unseen.pop(call_id, None)
        return carried

    def has_yielded(self, history: list[Json]) -> bool:
        """Whether a script of the last response has let the model go on while it still runs."""
        outputs = (item.get("output") for item in history if item.get("call_id") in self._asked)
        return any("Script running with cell ID" in str(output) for output in outputs)

    async def close_calls(self, port: Port) -> list[Json]:
        """Settle what an earlier turn left open. Returns items for the calls that Codex lacks."""
        items: list[Json] = []
        self.notices.clear()  # The journal's results have them.
        for result in await port.results_of(list(self._asked | self._unseen)):
            call_id = result.call_id
            name, call = self._asked.pop(call_id, None), self._unseen.pop(call_id, None)
            self._ended.add(call_id)
            if name is not None:
                self._due[call_id] = None if name in _RUN_BY_CODEX_ALONE else result.text
            elif call:
                link, arguments = {"call_id": new_message_id()}, json.dumps(call.arguments)
                items += [
                    {"type": "function_call", "name": call.name, "arguments": arguments, **link},
                    {"type": "function_call_output", "output": result.text, **link},
                ]
        return [_LISTED, *items] if items else []

    def correct(self, history: list[Json]) -> None:
        for item in reversed(history):
            if "call_id" in item and "output" in item:
                call_id, output = item["call_id"], item["output"]
                key = call_id, item.get("id")
                if call_id in self._due:
                    if (truth := self._due.pop(call_id)) is not None:
                        self._corrected[key] = truth
                    elif _ABORTED.fullmatch(str(output)):
                        self._corrected[key] = _CUT_OFF
                elif lines := self._notices_for(call_id):
                    self._corrected[key] = (
                        lines + output
                        if isinstance(output, str)
                        else [{"type": "input_text", "text": lines}, *output]
                    )
                item["output"] = self._corrected.get(key, output)
        self._due.clear()

    def _notices_for(self, call_id: str) -> str:
        is_script = self._asked.get(call_id) in ("exec", "wait")
        ids = [i for i in self.notices if i == call_id or (is_script and i not in self._asked)]
        return "".join(f"{self.notices.pop(each)}\n" for each in ids)
