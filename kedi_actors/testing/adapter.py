"""An adapter for local models. It's also the shortest example of how to use the port."""

import functools
import json
from typing import Any

import attrs

from kedi_actors.adapter import Adapter
from kedi_actors.bridge.host import Host
from kedi_actors.errors import ProfileError
from kedi_actors.models.local import LocalModel, Message, Request
from kedi_actors.models.offline import as_local
from kedi_actors.port import Answer, Driver, Port, Setup, ToolCall


@attrs.frozen
class _State:
    messages: tuple[Message, ...] = ()
    open_calls: tuple[ToolCall, ...] = ()


class ScriptedAdapter(Adapter):
    """Runs a `ScriptedModel` or `offline` with no SDK at all, so it's fast on a virtual clock."""

    name = "scripted"

    def dump_state(self, state: _State) -> Any:
        return [attrs.asdict(message) for message in state.messages]

    def load_state(self, stored: Any) -> _State:
        return _State(tuple(Message(**message) for message in stored))

    async def connect(self, setup: Setup, host: Host) -> Driver:
        model = as_local(setup.model)
        if model is None:
            raise ProfileError(
                f'Profile {setup.profile!r} needs a ScriptedModel or "offline" as its model on the '
                f"scripted adapter, not {setup.model!r}."
            )
        return functools.partial(_drive, model, setup.instructions)


async def _drive(model: LocalModel, instructions: str, port: Port) -> Answer:
    state: _State = port.state or _State()
    results = await port.results_of([call.id for call in state.open_calls])
    while True:
        inputs = await port.take_input()
        messages = (
            *state.messages,
            *(
                Message("result", result.text, call.name, result.is_error)
                for call, result in zip(state.open_calls, results, strict=True)
            ),
            *(Message("user", item.text) for item in inputs),
        )
        await port.admit_request()
        port.save(_State(messages))
        port.confirm_delivery([item.id for item in inputs], [r.call_id for r in results])
        response = await model.respond(
            Request(
                run_id=port.run_id,
                conversation_id=port.conversation_id,
                instructions=instructions,
                messages=messages,
                tools={tool.name: tool for tool in port.tools},
                output_schema=port.output_schema,
            )
        )
        port.end_request(response.input_tokens, response.output_tokens)
        said = json.dumps(response.result) if response.result else response.text
        state = _State(
            (
                *messages,
                *([Message("assistant", said)] if said else []),
                *(Message("call", json.dumps(c.arguments), c.name) for c in response.calls),
            ),
            tuple(response.calls),
        )
        port.save(state)
        if response.calls or response.result:
            port.say(response.text)
        if not response.calls:
            return response.result or response.text
        results = await port.call_tools(response.calls)
