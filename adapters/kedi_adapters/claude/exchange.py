"""One adapter call. Claude Code runs the loop, and waits for this at each request and boundary.

A response is saved and counted before Claude Code sees it, so the process holds nothing that a
later call needs. Stopping is therefore only a matter of ending it, and each call starts its own.
"""

import itertools
from collections.abc import Sequence

import attrs

from kedi_actors.port import RESULT_RECEIVED, RESULT_TOOL, Answer, Input, Port, ToolResult
from kedi_adapters import retries
from kedi_adapters.claude.harness import Harness
from kedi_adapters.claude.response import Response
from kedi_adapters.claude.session import Session
from kedi_adapters.provider import Provider, ProviderError
from kedi_adapters.relay import Request


@attrs.define
class Exchange:
    _port: Port
    _provider: Provider
    session: Session
    _waiting: list[Input] = attrs.Factory(list)
    """Input that has been taken, and that Claude Code hasn't been given yet."""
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

    async def run(self, harness: Harness) -> Answer | None:
        """None if input came before a retry. Only a new process can build that request again."""
        await harness.go_on([*self.session.unanswered, *await self._news()])
        while True:
            request = await harness.next_step()
            if request is None:
                await harness.go_on(await self._news())
                continue
            await self.close_calls(harness.tools.shown)
            for failures in itertools.count(1):
                try:
                    if (answer := await self._ask(request, harness)) is not None:
                        return answer
                    break
                except ProviderError as error:
                    # Claude Code mends some of these, such as by dropping what a gateway refuses.
                    if error.refusal is not None and error.refusal.status_code == 400:
                        harness.answer(request, error.refusal)
                        break
                    await error.pause(failures)
                self._waiting += await self._port.take_input(for_request=True)
                if self._waiting:
                    return None

    async def _news(self) -> list[str]:
        news, self._waiting = self._waiting + await self._port.take_input(for_request=True), []
        self._inputs += news
        return [item.text for item in news]

    async def _ask(self, request: Request, harness: Harness) -> Answer | None:
        """Try once. Returns the model's answer, or None if Claude Code goes on."""
        port, response = self._port, Response()
        await port.admit_request()
        self.session = self.session.with_input(item.text for item in self._inputs)
        port.save(self.session)
        port.confirm_delivery([i.id for i in self._inputs], [r.call_id for r in self._results])
        self._inputs, self._results = [], ()
        try:
            stream = await self._provider.post(request.target, request.headers, request.content)
            response.read(stream)
        except ProviderError as error:
            response.end_request(port, type(error).__name__)
            raise
        self.session = self.session.with_response(response.content)
        port.save(self.session)
        response.end_request(port)
        retries.check_complete(response.finish_reason)
        if (answer := await self._follow(response, harness)) is None:
            harness.answer(request, stream)
        return answer

    async def _follow(self, response: Response, harness: Harness) -> Answer | None:
        port = self._port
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
