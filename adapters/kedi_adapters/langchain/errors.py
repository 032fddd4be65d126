"""What the errors of LangChain and of its providers' packages mean to the runtime."""

import re
from collections.abc import Iterator

import pydantic
from langchain_core.exceptions import ModelError, OutputParserException
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage

from kedi_actors.adapter import ProviderError, Reply
from kedi_adapters.failures import error_in
from kedi_adapters.langchain.models import is_ollama

# By name, as each package has its own HTTP library.
_BROKEN_OFF = {"ConnectionError", "JSONDecodeError", "TimeoutError", "TransportError"}
_NO_FILES = re.compile(
    r"\b(file|image)\b.*not supported|unsupported.*\b(file|image)", re.IGNORECASE
)
_STATUS = ("status_code", "code")


def check_whole(message: AIMessage, model: BaseChatModel) -> None:
    metadata = message.response_metadata
    failed = "error" in (metadata.get("finish_reason"), metadata.get("normalized_finish_reason"))
    # Ollama's package always streams, and gives what it has if the stream closes early.
    if failed or (is_ollama(model) and not metadata.get("done")):
        raise ProviderError("the provider failed part of the way through")


def recover(error: Exception) -> Reply:
    """The reply that `error` stands for. If there is none, this raises."""
    if isinstance(error, OutputParserException) or _refuses_arguments(error):
        return Reply(finish="malformed_call")
    causes = list(_causes(error))
    for cause in causes:
        if isinstance(cause, ProviderError):
            raise cause from None
        response = getattr(cause, "response", None)
        for status in (getattr(each, name, None) for each in (response, cause) for name in _STATUS):
            if isinstance(status, int) and status != 200:
                headers = getattr(response, "headers", None)
                said = f"{error} {getattr(cause, 'body', '')}"  # The provider's code is in that.
                # Ollama says -1 of an error in its stream.
                raise ProviderError(said, status if status > 0 else None, headers) from error
    for cause in causes:  # An error in a stream has no status of its own.
        if isinstance(body := getattr(cause, "body", None), dict):
            raise error_in({"error": body.get("error", body)}) or ProviderError(
                str(error)
            ) from error
    kinds = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    if kinds & _BROKEN_OFF or (isinstance(error, ModelError) and error.is_retryable):
        raise ProviderError(str(error)) from error
    if "tool_choice" in str(error):  # Some packages refuse on their provider's behalf.
        raise ProviderError(str(error), 400) from error
    if isinstance(error, ValueError) and _NO_FILES.search(str(error)):
        raise ProviderError(f"this model takes no such image or PDF: {error}", 400) from error
    raise error


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _refuses_arguments(error: Exception) -> bool:
    """An `AIMessage` can't hold arguments that are JSON but not an object."""
    return isinstance(error, pydantic.ValidationError) and all(
        problem["loc"][::2] == ("tool_calls", "args") for problem in error.errors()
    )
