# mypy: disable-error-code="import-untyped"
"""The `dspy` driver: each request crosses from Trio to `LM.acall`.

It isn't `dspy.ReAct`, which runs tools itself, one at a time, swallows their errors and makes
requests of its own, nor `dspy.Predict`, which reads markers in a tool's text as attachments.
"""

from dataclasses import replace
from functools import partial

import attrs
from dspy import lm15
from dspy.clients.base_lm import BaseLM
from dspy.dsp.utils.settings import settings
from dspy.utils.exceptions import LMBillingError, LMError, is_retryable_lm_error

from kedi_actors.adapter import ProviderError, Reply, Request, Setup, Side, event_loop, finish_for
from kedi_adapters.dspy import messages
from kedi_adapters.dspy.models import open_model, response_headers
from kedi_adapters.failures import error_in, status_of


@attrs.frozen
class LMDriver:
    _lm: BaseLM
    _blank: lm15.Request
    """Holds the LM's settings, which DSPy doesn't apply to a ready-made request."""
    _is_anthropic: bool
    _loop: Side

    @classmethod
    async def connect(cls, setup: Setup) -> "LMDriver":
        loop = await event_loop("asyncio")
        return cls(*await open_model(setup, loop), loop)

    async def respond(self, request: Request) -> Reply:
        config = self._blank.config
        if request.must_call and self._may_force_calls():
            choice = replace(config.tool_choice or lm15.ToolChoice(), mode="required")
            config = replace(config, tool_choice=choice)
        tools = [
            lm15.FunctionTool(t.name, t.description or None, t.parameters) for t in request.tools
        ]
        history = messages.write(request.messages, self._is_anthropic)
        sent = lm15.Request(self._blank.model, history, request.instructions or None, tools, config)
        return await self._loop.run(partial(self._send, sent), "the DSPy request")

    def _may_force_calls(self) -> bool:
        config = self._blank.config
        thinking = (config.extensions or {}).get("thinking") or {}
        thinks = (config.reasoning and not config.reasoning.is_off) or (
            thinking.get("type", "disabled") != "disabled"
        )
        # Anthropic forces no call on a model that thinks.
        return "tool_choice" not in self._lm.kwargs and not (self._is_anthropic and thinks)

    async def _send(self, request: lm15.Request) -> Reply:
        headers: dict[str, str] = {}
        response_headers.set(headers)
        try:
            # For this task alone. DSPy would keep 10,000 whole requests in a global list.
            with settings.context(disable_history=True, send_stream=None):
                response = await self._lm.acall(request)
        except LMError as error:
            return _recover(error, headers)
        reported = error_in(response.provider_data, headers)
        if response.finish_reason == "error":
            reported = reported or ProviderError("the provider failed part of the way through")
        if reported:
            raise attrs.evolve(reported, tokens=messages.tokens_in(response))
        return messages.read(response)


def _recover(error: LMError, headers: dict[str, str]) -> Reply:
    """The reply that `error` stands for, as when Gemini or Groq report a malformed call."""
    spent = getattr(error, "partial", None)
    reply = Reply((), finish=finish_for(error.provider_code))
    if isinstance(spent, lm15.Response):
        reply = attrs.evolve(reply, tokens=messages.tokens_in(spent))
    if reply.finish != "stop":
        return reply
    status = error.status if error.status and error.status >= 400 else None
    status = status or status_of({"code": error.provider_code})
    is_final = isinstance(error, LMBillingError) or not (status or is_retryable_lm_error(error))
    if error.retry_after is not None:  # Another engine's headers aren't seen.
        headers = headers or {"retry-after": str(error.retry_after)}
    retry = False if is_final else None
    raise ProviderError(str(error), status, headers, retry, reply.tokens) from error
