"""The asyncio loop that a Trio host gets: a stock one on a thread, or trio-asyncio's.

Either is served by a system task, so one loop lasts for the whole Trio run. That matters because
an HTTP client dies with the first loop that it was used on.
"""

import asyncio
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, TypeAlias

import sniffio
import trio

from kedi_actors.bridge.crossing import post, post_to_loop
from kedi_actors.bridge.sides import CLOSE_SECONDS, Loop
from kedi_actors.errors import ProfileError
from kedi_actors.log import logger

Bridge: TypeAlias = Literal["auto", "trio-asyncio", "thread"]


def choose(bridge: Bridge) -> Bridge:
    if bridge == "auto":
        return "thread"
    if bridge not in ("trio-asyncio", "thread"):
        raise ProfileError(f'bridge must be "auto", "trio-asyncio" or "thread", not {bridge!r}.')
    if bridge == "trio-asyncio" and sys.version_info >= (3, 14):
        raise ProfileError('trio-asyncio doesn\'t run on Python 3.14+. Use bridge="thread".')
    return bridge


def start(bridge: Bridge, ready: Callable[[Loop], None]) -> None:
    """Start a loop in the current Trio run, and pass it to `ready` once it takes work."""
    if bridge == "thread":
        trio.lowlevel.spawn_system_task(_serve_on_thread, ready)
    else:
        # It patches asyncio for the whole process, so not before it's needed.
        from kedi_actors.bridge.trio_asyncio_loop import open_loop

        trio.lowlevel.spawn_system_task(_serve_inside_trio, open_loop, ready)


async def _serve_inside_trio(open_loop: Callable[[], Any], ready: Callable[[Loop], None]) -> None:
    # trio-asyncio needs a live loop to wind down, so only the wait in the middle may be cancelled.
    with trio.CancelScope() as scope:
        async with open_loop() as raw:
            raw.set_exception_handler(_log_stray_error)
            loop = Loop(raw)
            ready(loop)
            try:
                await trio.sleep_forever()
            finally:
                scope.shield = True
                with trio.move_on_after(CLOSE_SECONDS, shield=True):
                    await loop.run(lambda: _wind_down(loop), "closing the loop")


async def _serve_on_thread(ready: Callable[[Loop], None]) -> None:
    # Not `new_event_loop`, which trio-asyncio takes over if anything has imported it.
    raw = asyncio.SelectorEventLoop()
    raw.set_exception_handler(_log_stray_error)
    loop, token, stopped = Loop(raw), trio.lowlevel.current_trio_token(), trio.Event()

    def serve() -> None:
        sniffio.thread_local.name = "asyncio"
        while True:
            # A task that raises either of these stops the loop, which all other jobs still need.
            with suppress(SystemExit, KeyboardInterrupt):
                raw.run_forever()
                break
        raw.run_until_complete(raw.shutdown_asyncgens())
        raw.close()
        post(token, stopped.set)

    # A daemon, so that a blocked loop can't keep the process alive.
    threading.Thread(target=serve, name="kedi-asyncio", daemon=True).start()
    ready(loop)
    try:
        await trio.sleep_forever()
    finally:
        # Shielded because the run is ending; bounded so that it can.
        with trio.move_on_after(CLOSE_SECONDS, shield=True):
            try:
                await loop.run(lambda: _wind_down(loop), "closing the loop")
            finally:
                post_to_loop(raw, raw.stop)
            await stopped.wait()


async def _wind_down(loop: Loop) -> None:
    await loop.aclose()
    # A task that is already being cancelled has had its bounded wait.
    others = [task for task in asyncio.all_tasks() if not task.cancelling()]
    others.remove(asyncio.current_task())  # type: ignore[arg-type]
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)


def _log_stray_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # Without a handler, trio-asyncio would crash the Trio run over an unretrieved exception.
    logger.error("On the asyncio bridge: %s", context["message"], exc_info=context.get("exception"))
