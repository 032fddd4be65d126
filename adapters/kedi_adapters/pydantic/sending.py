"""Sending one request, for both adapters: what it asks for, and what its failure means."""

import dataclasses
import traceback
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import TypeAlias

import anyio
import attrs
from pydantic_ai import exceptions
from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse

from kedi_actors.adapter import RESULT_TOOL, ProviderError, Request
from kedi_adapters.pydantic.messages import definition, finish_of, tokens_of, with_files_in_input
from kedi_adapters.pydantic.models import OpenModel

Ask: TypeAlias = Callable[[list[ModelMessage]], Awaitable[ModelResponse]]

_STATUSES = {
    exceptions.ModelRateLimitError: 429,
    exceptions.ModelServerError: 500,
    exceptions.ModelUnavailableError: 503,
    exceptions.ModelConnectionError: None,
    exceptions.ModelEmptyResponseError: None,
}
"""Of the errors that may pass, for when one comes with no status."""
_CANCEL_SECONDS = 2


def completed(
    offer: ModelRequestParameters, request: Request, model: OpenModel
) -> ModelRequestParameters:
    """Add the result tool, which any JSON Schema will do for, and the default for caching."""
    if model.is_claude:  # It caches only on request. Any setting for caching overrules this.
        offer = dataclasses.replace(offer, cache=True)
    tools = [definition(tool) for tool in request.tools if tool.name == RESULT_TOOL]
    if not tools:
        return offer
    tools[0].kind = "output"
    # Pydantic AI forces a call if no text is allowed, unless the model's profile rules that out.
    forced = request.must_call and model.may_force_calls
    return dataclasses.replace(
        offer, output_mode="tool", output_tools=tools, allow_text_output=not forced
    )


async def send(model: OpenModel, ask: Ask, messages: list[ModelMessage]) -> ModelResponse:
    """One try. It gives a response that the provider finished, or raises."""
    if model.takes_only_text_results:
        messages = with_files_in_input(messages)
    try:
        with model.sending():
            response = await _polled(model.model, ask, messages)
    except AttributeError as crash:
        if known := _numbered_error(crash):
            raise known from None
        raise
    except ModelAPIError as caught:
        error = _inside_200(caught) or caught
        if error.provider_error_code == "tool_use_failed":  # Groq's, through OpenAI's client.
            return ModelResponse([], provider_details={"finish_reason": "malformed_call"})
        if known := _as_provider_error(error):
            raise known from error
        raise
    except exceptions.UserError as error:
        if "document input" in str(error):  # Such as Azure's chat completions.
            raise ProviderError(str(error), 415) from error
        raise
    broken = response.finish_reason == "error" or response.state in ("incomplete", "interrupted")
    if broken and finish_of(response) == "stop":
        reason = (response.provider_details or {}).get("finish_reason", "its stream closed early")
        problem = f"{model.model.model_name} didn't finish its reply: {reason}"
        raise ProviderError(problem, tokens=tokens_of(response))
    return response


async def streamed(
    opening: AbstractAsyncContextManager[StreamedResponse], on_text: Callable[[str], None]
) -> ModelResponse:
    """Read a stream to its end."""
    async with opening as stream:
        try:
            await _pass_on_text(stream, on_text)
        except ModelAPIError as error:
            if known := _as_provider_error(error):
                raise attrs.evolve(known, tokens=tokens_of(stream.get())) from error
            raise
    response = stream.get()
    # Pydantic AI lets chat completions end with no reason, as some servers give none. Those do
    # give their usage, which comes last.
    has_reason = "finish_reason" in (response.provider_details or {})
    if response.state == "complete" and response.usage.unmeasured_requests and not has_reason:
        response.state = "incomplete"
    return response


async def _pass_on_text(stream: StreamedResponse, on_text: Callable[[str], None]) -> None:
    """A blank line comes between two messages of one reply."""
    gap, last = "", None
    # With no await in this loop, a cancellation unwinds each of the SDK's generators.
    async for event in stream:
        match event:
            case PartStartEvent(part=TextPart(content=piece) as part):
                message = part.id, (part.provider_details or {}).get("phase")
                after_a_call = event.previous_part_kind not in ("text", "thinking")
                gap = "\n\n" if last and (message != last or after_a_call) else ""
                last = message
            case PartDeltaEvent(delta=TextPartDelta(content_delta=piece)):
                pass
            case _:
                continue
        if piece:
            on_text(gap + piece)
            gap = ""


async def _polled(model: Model, ask: Ask, messages: list[ModelMessage]) -> ModelResponse:
    """In OpenAI's background mode, one request is a job that has to be asked after."""
    response = await ask(messages)
    try:
        while response.state == "suspended" and (delay := model.continuation_delay(response)):
            await anyio.sleep(delay)
            response = await ask([*messages, response])
    except BaseException:
        # Shielded, since the job would go on and be billed. Bounded, so that a stop isn't held up.
        with anyio.move_on_after(_CANCEL_SECONDS, shield=True), suppress(ModelAPIError):
            await model.cancel_suspended_response(response)
        raise
    return response


def _inside_200(error: ModelAPIError) -> ModelAPIError | None:
    """A gateway that has already sent its status puts an error where the reply should be."""
    match error:
        case exceptions.ModelInvalidResponseError(body={"error": said}) if said:
            code = str(said.get("code")) if isinstance(said, dict) else ""
            status = int(code) if len(code) == 3 and code.isdecimal() else 502
            return ModelHTTPError(status, error.model_name, said)
    return None


def _numbered_error(crash: AttributeError) -> ProviderError | None:
    """Pydantic AI crashes if the code of such an error is a number, on the Responses API."""
    for frame, _ in traceback.walk_tb(crash.__traceback__):
        match frame.f_code.co_name, frame.f_locals:
            case "response_error", {"code": int(code), "message": said}:
                return ProviderError(f"{code}: {said}", code if 400 <= code < 600 else 502)
    return None


def _as_provider_error(error: ModelAPIError) -> ProviderError | None:
    # Google says in the body how long to wait.
    headers = {} if error.retry_after is None else {"retry-after": str(error.retry_after)}
    if isinstance(error, ModelHTTPError):
        retry = False if isinstance(error, exceptions.ModelQuotaExceededError) else None
        return ProviderError(str(error), error.status_code, headers | (error.headers or {}), retry)
    if isinstance(error, exceptions.ModelFeatureUnsupportedError) and "_input" in error.feature:
        return ProviderError(f"{error.feature}: {error}", 415)
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return ProviderError(str(error), status, headers)
    is_unexplained = type(error) is ModelAPIError and error.in_stream
    return ProviderError(str(error)) if is_unexplained else None
