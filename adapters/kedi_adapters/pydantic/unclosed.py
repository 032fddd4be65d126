"""Closing the async generators that are dropped when a response is closed before its end.

httpx drops one at the end of every stream of chat completions, and the providers' clients do after
an error. asyncio tidies up in silence, but Trio warns each time. Nothing else holds them, so they
are noted as they start.
"""

import sys
import types
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from typing import Any, TypeVar

from kedi_adapters.pydantic import deltas

T = TypeVar("T")

_OF_ONE_RESPONSE = "httpcore", "httpx", "openai._streaming", "anthropic._streaming", deltas.__name__


async def closing_http_generators(reading: Coroutine[Any, Any, T]) -> T:
    begun: list[AsyncGenerator[Any, Any]] = []
    try:
        return await _noting(reading, begun)
    finally:
        for generator in begun:
            await generator.aclose()


@types.coroutine
def _noting(coroutine: Coroutine[Any, Any, T], begun: list[Any]) -> Generator[Any, Any, T]:
    """Like `await`. The hook belongs to the thread, so it's replaced for one step at a time."""
    usual = sys.get_asyncgen_hooks().firstiter

    def note(generator: Any) -> None:
        if generator.ag_frame.f_globals.get("__name__", "").startswith(_OF_ONE_RESPONSE):
            begun.append(generator)
        if usual:
            usual(generator)

    step: Callable[[Any], Any] = coroutine.send
    given = None
    while True:
        sys.set_asyncgen_hooks(firstiter=note)
        try:
            wanted = step(given)
        except StopIteration as stop:
            result: T = stop.value
            return result
        finally:
            sys.set_asyncgen_hooks(firstiter=usual)
        try:
            step, given = coroutine.send, (yield wanted)
        except BaseException as error:
            step, given = coroutine.throw, error
