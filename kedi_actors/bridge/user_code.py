"""Running a user's function where it belongs: on Trio, on asyncio or in a thread."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from kedi_actors.bridge.host import Host, Library, current_host
from kedi_actors.bridge.threads import run_in_thread


def is_async(fn: object) -> bool:
    """Whether calling `fn` gives a coroutine, also through a decorator or a `__call__`."""
    return callable(fn) and any(
        inspect.iscoroutinefunction(candidate)
        for candidate in (fn, inspect.unwrap(fn), type(fn).__call__)
    )


def run_async(
    fn: Callable[[], Awaitable[Any]], label: str, library: Library | None = None
) -> Awaitable[Any]:
    """Inside an attempt, await `fn()` on `library`, which defaults to the host's."""
    # Not `async def`, which would add a frame to every parked tool.
    return fn() if runs_on_trio(library) else _bridged(current_host.get(), fn, label)


def runs_on_trio(library: Library | None) -> bool:
    return (library or current_host.get().library) == "trio"


async def _bridged(host: Host, fn: Callable[[], Awaitable[Any]], label: str) -> Any:
    return await (await host.side("asyncio")).run(fn, label, is_call=True)


async def ask(fn: Callable[..., Any], question: object, label: str) -> Any:
    """Inside an attempt, get `fn`'s answer on the host's library, or in a thread if it may block.

    No teardown waits for that thread: it may be waiting for a person, and its answer is then moot.
    """
    if is_async(fn):
        return await run_async(lambda: fn(question), label)
    # A lambda around an async function looks like a plain one. Trio refuses a bare coroutine.
    (answer,) = await run_in_thread(lambda: [fn(question)], label, charged=False)
    return await run_async(lambda: answer, label) if inspect.isawaitable(answer) else answer
