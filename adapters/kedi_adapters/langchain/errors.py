"""What the errors of LangChain and of its providers' packages mean to the runtime."""

import json
from collections.abc import Iterator
from typing import Any

import pydantic
from langchain_core.exceptions import ModelError, OutputParserException
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage

from kedi_actors.adapter import ProviderError, Reply
from kedi_adapters.failures import error_in
from kedi_adapters.langchain import messages
from kedi_adapters.langchain.models import is_ollama, is_openai

# By name, as each package has its own HTTP library.
_BROKEN_OFF = {"ConnectionError", "JSONDecodeError", "TimeoutError", "TransportError"}
_STATUS_NAMES = ("status_code", "code")


def check_whole(message: AIMessage, model: BaseChatModel) -> None:
    """Ollama's package always streams, and gives what it has if the stream closes early."""
    metadata = message.response_metadata
    if metadata.get("finish_reason") in ("error", "failed") or (
        is_ollama(model) and not metadata.get("done")
    ):
        raise ProviderError("the provider failed part of the way through")


def recover(error: Exception, model: BaseChatModel) -> Reply:
    """The reply that `error` stands for. If there is none, this raises."""
    if isinstance(error, ProviderError):
        raise error
    if _refuses_arguments(error):
        return _reread(error, model) if is_openai(model) else Reply(finish="malformed_call")
    if isinstance(error, OutputParserException) or "tool_use_failed" in str(error):
        return Reply(finish="malformed_call")
    for cause in _causes(error):
        if known := _from_response(cause):
            raise known from (None if _status(cause) == 200 else error)
    kinds = {kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__}
    if kinds & _BROKEN_OFF or (isinstance(error, ModelError) and error.is_retryable):
        raise ProviderError(str(error)) from error
    if "tool_choice" in str(error):  # Some packages refuse on their provider's behalf.
        raise ProviderError(str(error), 400) from error
    raise error


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    found = (getattr(each, name, None) for each in (response, error) for name in _STATUS_NAMES)
    return next((status for status in found if isinstance(status, int)), None)


def _from_response(error: Any) -> ProviderError | None:
    if (status := _status(error)) is None:
        return None
    headers = getattr(getattr(error, "response", None), "headers", None)
    if status != 200:  # Ollama says -1 of an error in its stream.
        return ProviderError(str(error), status if status > 0 else None, headers)
    try:
        return error_in(error.response.json(), headers)
    except ValueError:
        return ProviderError(f"the provider's answer isn't JSON: {error}", None, headers)


def _refuses_arguments(error: Exception) -> bool:
    """An `AIMessage` can't hold arguments that are JSON but not an object."""
    return isinstance(error, pydantic.ValidationError) and all(
        problem["loc"][::2] == ("tool_calls", "args") for problem in error.errors()
    )


def _reread(error: Any, model: Any) -> Reply:
    """Have LangChain read OpenAI's response again, with each call's arguments inside an object."""
    from langchain_openai.chat_models.base import _construct_lc_result_from_responses_api
    from openai.types.responses import Response

    def wrap(found: dict[str, Any]) -> dict[str, Any]:
        if isinstance(written := found.get("arguments"), str) and written:
            found["arguments"] = json.dumps({messages.AS_WRITTEN: written})
        return found

    body = error.response.json(object_hook=wrap)
    if "choices" in body:
        result = model._create_chat_result(body)
    else:
        result = _construct_lc_result_from_responses_api(Response.model_construct(**body))
    [generation] = result.generations
    generation.message.response_metadata |= (result.llm_output or {}) | (
        generation.generation_info or {}
    )
    return messages.read(generation.message)
