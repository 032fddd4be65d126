"""The driver. Claude Code runs the loop, and waits for this at each request and each boundary.

A response is saved and counted before Claude Code sees it, so the process holds nothing that a
later call needs. Stopping is therefore only a matter of ending it, and each call starts its own.
"""

import itertools
import json
from collections.abc import Sequence

import attrs
import trio

from kedi_actors.bridge.host import Host
from kedi_actors.port import RESULT_RECEIVED, RESULT_TOOL, Answer, Input, Port, Setup, ToolResult
from kedi_adapters import retries
from kedi_adapters.claude.harness import Harness, open_harness
from kedi_adapters.claude.launch import Launch
from kedi_adapters.claude.provider import Provider, Response
from kedi_adapters.claude.relay import Request
from kedi_adapters.claude.session import Session

_CUT_SHORT = {
    "max_tokens": "it reached the output limit. Raise max_tokens in the profile's settings",
    "model_context_window_exceeded": "the conversation is too long. Split the task",
    "refusal": "the model refused. Reword the task",
}


@attrs.frozen
class ClaudeDriver:
    _launch: Launch
    _provider: Provider

    @classmethod
    async def connect(cls, setup: Setup, host: Host) -> "ClaudeDriver":
        launch = await Launch.checked(setup)
        return cls(launch, await Provider.connect(setup.profile, await host.side("trio")))

    async def __call__(self, port: Port) -> Answer:
        exchange = _Exchange(port, self._provider, port.state or Session())
        await exchange.close_calls({})
        async with open_harness(self._launch, port, exchange.session) as harness:
            return await exchange.run(harness)


@attrs.define
class _Exchange:
    _port: Port
    _provider: Provider
    session: Session
    _waiting: list[Input] = attrs.Factory(list)
    """Input that is holding back the stop. Claude Code hasn't been given it yet."""
    # What the next request is the first to carry.
    _inputs: list[Input] = attrs.Factory(list)
    _results: Sequence[ToolResult] = ()

    async def close_calls(self, shown: dict[str, ToolResult]) -> None:
        """Answer each open call with what Claude Code showed the model, or from the journal."""
        if calls := self.session.open_calls():
            journalled = await self._port.results_of([call["id"] for call in calls])
            self._results = [
                ToolResult(call["id"], RESULT_RECEIVED)
                if call["name"] == RESULT_TOOL
                else shown.get(call["id"], result)
                for call, result in zip(calls, journalled, strict=True)
            ]
            self.session = self.session.with_results(self._results)

    async def run(self, harness: Harness) -> Answer:
        port = self._port
        self._inputs = await port.take_input()
        await harness.go_on([*self.session.unanswered, *(item.text for item in self._inputs)])
        while True:
            request = await harness.next_step()
            if request is None:
                news, self._waiting = [*self._waiting, *await port.take_input()], []
                self._inputs += news
                await harness.go_on([item.text for item in news])
            elif not json.loads(request.body).get("stream"):  # Not part of the conversation.
                harness.answer(request, 404, b"")
            else:
                await self.close_calls(harness.tools.shown)
                response = await self._send(request)
                answer = None if response.problem else await self._follow(response, harness)
                if answer is not None:
                    return answer
                harness.answer(request, response.status or 500, response.body)

    async def _send(self, request: Request) -> Response:
        port = self._port
        for failures in itertools.count(1):
            await port.admit_request()
            self.session = self.session.with_input(item.text for item in self._inputs)
            port.save(self.session)
            port.confirm_delivery([i.id for i in self._inputs], [r.call_id for r in self._results])
            self._inputs, self._results = [], ()
            response = await self._provider.send(request)
            if not response.problem:
                self.session = self.session.with_response(response.content)
                port.save(self.session)
            port.end_request(*response.tokens)
            # Claude Code mends some 400s, such as by dropping what a gateway doesn't take.
            if not response.problem or response.status == 400:
                break
            pause = retries.pause(failures, response.retry_after) if response.may_pass else None
            if pause is None:
                raise RuntimeError(response.problem)
            await trio.sleep(pause)
        return response

    async def _follow(self, response: Response, harness: Harness) -> Answer | None:
        """The model's answer, or None if Claude Code is to go on from this response."""
        port = self._port
        if problem := _CUT_SHORT.get(response.stop_reason or ""):
            raise RuntimeError(f"the answer is incomplete, because {problem}.")
        said = "".join(block["text"] for block in response.content if block["type"] == "text")
        calls = self.session.open_calls()
        if not calls:
            # After silence it asks again without a stop to hold, so the input needs a new call.
            self._waiting += await port.take_input()
            if not (said and self._waiting):
                return said
        port.say(said)
        if port.output_schema and {call["name"] for call in calls} == {RESULT_TOOL}:
            return dict(calls[-1]["input"])
        await harness.tools.begin(calls)
        return None
