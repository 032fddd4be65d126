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
from dspy.utils.exceptions import LMBillingError, LMError, LMProviderError, is_retryable_lm_error

from kedi_actors.adapter import ProviderError, Reply, Request, Setup, Side, event_loop, finish_for
from kedi_adapters.dspy import messages
from kedi_adapters.dspy.models import open_model
from kedi_adapters.dspy.transport import Exchange, current_exchange
from kedi_adapters.failures import error_in, status_of


@attrs.frozen
class LMDriver:
    _lm: BaseLM
    _blank: lm15.Request
    """Holds the LM's settings, which DSPy doesn't apply to a ready-made request."""
    _api: str | None
    """Which API DSPy speaks itself, if any, such as "anthropic" or "openai"."""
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
        # DSPy has its own ways to write the input for a cache, or a server that stores nothing.
        is_plain = self._api == "openai" and not config.cache and config.store is not False
        exchange = Exchange(list(messages.as_items(request.messages)) if is_plain else None)
        tools = [
            lm15.FunctionTool(t.name, t.description or None, t.parameters) for t in request.tools
        ]
        history = messages.write(request.messages, self._api == "anthropic")
        sent = lm15.Request(self._blank.model, history, request.instructions or None, tools, config)
        return await self._loop.run(partial(self._send, sent, exchange), "the DSPy request")

    def _may_force_calls(self) -> bool:
        config = self._blank.config
        thinking = (config.extensions or {}).get("thinking") or {}
        thinks = (config.reasoning and not config.reasoning.is_off) or (
            thinking.get("type", "disabled") != "disabled"
        )
        # Anthropic forces no call on a model that thinks.
        return "tool_choice" not in self._lm.kwargs and not (self._api == "anthropic" and thinks)

    async def _send(self, request: lm15.Request, exchange: Exchange) -> Reply:
        current_exchange.set(exchange)
        try:
            # For this task alone. DSPy would keep 10,000 whole requests in a global list.
            with settings.context(disable_history=True, send_stream=None):
                response = await self._lm.acall(request)
        except LMError as error:
            return _recover(error, exchange.headers)
        reported = error_in(response.provider_data, exchange.headers)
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
    # The plain kind is for a response that couldn't be read, such as one that broke off.
    may_pass = status or is_retryable_lm_error(error) or type(error) is LMProviderError
    if error.retry_after is not None:  # Another engine's headers aren't seen.
        headers = headers or {"retry-after": str(error.retry_after)}
    retry = None if may_pass and not isinstance(error, LMBillingError) else False
    raise ProviderError(str(error), status, headers, retry, reply.tokens) from error
