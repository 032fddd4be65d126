"""Sending one request, for both adapters: what it asks for, and what its failure means."""

import dataclasses
from collections.abc import Awaitable, Callable

from pydantic_ai import exceptions
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters

from kedi_actors.adapter import RESULT_TOOL, ProviderError, Reply, Request
from kedi_adapters.pydantic.messages import definition, to_reply
from kedi_adapters.pydantic.models import OpenModel

_STATUSES = {
    exceptions.ModelRateLimitError: 429,
    exceptions.ModelServerError: 500,
    exceptions.ModelUnavailableError: 503,
    exceptions.ModelConnectionError: None,
    exceptions.ModelEmptyResponseError: None,
}
"""For an error that came with no status."""


def completed(
    offer: ModelRequestParameters, request: Request, model: OpenModel
) -> ModelRequestParameters:
    """Add the result tool, which any JSON Schema will do for, and the default for caching."""
    if model.caches:  # Any setting for caching overrules this.
        offer = dataclasses.replace(offer, cache=True)
    tools = [definition(tool) for tool in request.tools if tool.name == RESULT_TOOL]
    if not tools:
        return offer
    tools[0].kind = "output"
    forced = request.must_call and model.may_force_calls
    return dataclasses.replace(
        offer, output_mode="tool", output_tools=tools, allow_text_output=not forced
    )


async def send(
    model: Model,
    ask: Callable[[list[ModelMessage]], Awaitable[ModelResponse]],
    messages: list[ModelMessage],
) -> Reply:
    try:
        return to_reply(await ask(messages))
    except exceptions.ModelAPIError as error:
        if known := _as_provider_error(error):
            raise known from error
        raise


def _as_provider_error(error: exceptions.ModelAPIError) -> ProviderError | None:
    retry = False if isinstance(error, exceptions.ModelQuotaExceededError) else None
    # Google says how long to wait in the body.
    headers = {} if error.retry_after is None else {"retry-after": str(error.retry_after)}
    if isinstance(error, exceptions.ModelHTTPError):
        return ProviderError(str(error), error.status_code, headers | (error.headers or {}), retry)
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return ProviderError(str(error), status, headers)
    return None
