"""When to try a model request again. Adapters do it themselves, so that every try is counted."""

import itertools
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from kedi_actors.port import MoreInput, Port

T = TypeVar("T")

TRIES = 4
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 60

_CUT_SHORT = {
    "length": "it reached the output limit. Raise max_tokens in the profile's settings",
    "context_exceeded": "it filled the model's context window. Give it a smaller task",
    "content_filter": "the provider's content filter stopped it. Reword the task",
    "refusal": "the model refused to go on. Reword the task",
    "error": "the provider failed part of the way through",
}
_PROVIDERS_WORDS = {
    "max_output_tokens": "length",
    "max_tokens": "length",
    "model_context_window_exceeded": "context_exceeded",
}


def may_pass(status: int) -> bool:
    return status in (408, 429) or status >= 500


def finish_reason_for(stop_reason: str) -> str:
    """A provider's own word for why a response ended, as `check_complete` knows it."""
    return _PROVIDERS_WORDS.get(stop_reason, stop_reason)


def check_complete(finish_reason: str | None) -> None:
    """An answer that the provider cut short is neither published nor asked for again."""
    if problem := _CUT_SHORT.get(finish_reason or ""):
        raise RuntimeError(f"the answer is incomplete, because {problem}.")


def pause(failures: int, retry_after: float | None) -> float | None:
    """The seconds to wait before the next try, or None to give up."""
    if failures >= TRIES:
        return None
    if retry_after is not None:
        return max(retry_after, 0) if retry_after <= LONGEST_PAUSE_SECONDS else None
    return FIRST_PAUSE_SECONDS * 2.0 ** (failures - 1) * random.uniform(0.75, 1)


async def counted(
    port: Port,
    request: Callable[[], Awaitable[T]],
    is_passing: Callable[[Exception], bool],
    retry_after: Callable[[Exception], float | None],
) -> T:
    """Admit and make each try. The caller ends the request that succeeds, with its usage."""
    for failures in itertools.count(1):
        await port.admit_request()
        try:
            response = await request()
            break
        except Exception as error:
            port.end_request(error=type(error).__name__)
            seconds = pause(failures, retry_after(error)) if is_passing(error) else None
            if seconds is None:
                raise
        await anyio.sleep(seconds)
        if await port.take_input(for_request=True):
            raise MoreInput
    return response
