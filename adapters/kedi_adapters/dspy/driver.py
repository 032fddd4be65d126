# mypy: disable-error-code="import-untyped"
"""The `dspy` driver: a tool loop on Trio, in which each request crosses to `LM.acall`.

It isn't `dspy.ReAct`, which runs tools itself, one at a time, swallows their errors and makes
requests of its own, nor `dspy.Predict`, which reads markers in a tool's text as attachments.
"""

import dataclasses
import functools

import attrs
from dspy.clients.base_lm import BaseLM
from dspy.dsp.utils.settings import settings
from dspy.lm15 import FunctionTool, Message, Request, Response, ToolChoice
from dspy.utils.exceptions import LMError, is_retryable_lm_error

from kedi_actors.bridge.host import Host
from kedi_actors.bridge.sides import Side
from kedi_actors.port import RESULT_TOOL, RESULT_TOOL_DESCRIPTION, Answer, Port, Setup
from kedi_adapters import retries
from kedi_adapters.dspy import messages
from kedi_adapters.dspy.models import open_model


@attrs.frozen
class LMDriver:
    _lm: BaseLM
    _blank: Request
    """Holds the LM's settings, which DSPy doesn't apply to a ready-made request."""
    _instructions: str
    _loop: Side

    @classmethod
    async def connect(cls, setup: Setup, host: Host) -> "LMDriver":
        loop = await host.side("asyncio")
        lm, blank = await open_model(setup, loop)
        return cls(lm, blank, setup.instructions, loop)

    async def __call__(self, port: Port) -> Answer:
        blank, history = self._equipped(port), port.state or ()
        calls = messages.calls_in(history[-1]) if history else []
        # By name alone, because the result may be that of an earlier turn.
        results = await port.results_of([call.id for call in calls if call.name != RESULT_TOOL])
        while True:
            inputs = await port.take_input(for_request=True)
            history += (
                *messages.answering(calls, results),
                *(Message.user(i.text) for i in inputs),
            )
            request = dataclasses.replace(blank, messages=history)
            carried = [item.id for item in inputs], [result.call_id for result in results]
            send = functools.partial(self._send, port, request, *carried)
            response = await retries.counted(port, send, _is_passing, _retry_after)
            reply = messages.resendable(response.message)
            history += (reply,) if reply else ()
            port.save(history)
            port.end_request(**messages.tokens_in(response))
            retries.check_complete(messages.finish_reason(response))
            calls = messages.calls_in(reply) if reply else []
            work = [c for c in calls if c.name != RESULT_TOOL or port.output_schema is None]
            if not work:
                return messages.answer_in(response)
            results = await port.call_tools(work)

    def _equipped(self, port: Port) -> Request:
        """Add what differs between runs. The runtime validates, so any JSON Schema will do."""
        tools = [FunctionTool(t.name, t.description or None, t.parameters) for t in port.tools]
        system, config = self._instructions, self._blank.config
        if port.output_schema is not None:
            tools.append(FunctionTool(RESULT_TOOL, RESULT_TOOL_DESCRIPTION, port.output_schema))
            system = f"{system}\n\nFinish by calling {RESULT_TOOL}.".lstrip()
            # Elsewhere, many models refuse a request that forces a call.
            if self._lm.model.startswith("openai"):
                choice = dataclasses.replace(config.tool_choice or ToolChoice(), mode="required")
                config = dataclasses.replace(config, tool_choice=choice)
        return dataclasses.replace(self._blank, system=system or None, tools=tools, config=config)

    async def _send(
        self, port: Port, request: Request, input_ids: list[str], call_ids: list[str]
    ) -> Response:
        async def call() -> Response:
            # For this task alone. DSPy would keep 10,000 whole requests in a global list.
            with settings.context(disable_history=True, send_stream=None):
                return await self._lm.acall(request)

        port.save(request.messages)
        port.confirm_delivery(input_ids, call_ids)
        return await self._loop.run(call, "the DSPy request")


def _is_passing(error: Exception) -> bool:
    return bool(is_retryable_lm_error(error))


def _retry_after(error: Exception) -> float | None:
    return error.retry_after if isinstance(error, LMError) else None
