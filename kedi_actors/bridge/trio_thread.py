"""A Trio run on a thread of its own."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

import trio

from kedi_actors.bridge.crossing import post


class TrioThread:
    """Runs whatever is sent through `token`, until `stop` cancels all of it."""

    def __init__(self, name: str, on_exit: Callable[[], None] = lambda: None) -> None:
        self._stopping, self._on_exit = trio.Event(), on_exit
        token: Future[trio.lowlevel.TrioToken] = Future()
        # A daemon, so that neither a stuck task nor a missing `stop` keeps the process alive.
        threading.Thread(target=self._serve, args=[token], name=name, daemon=True).start()
        self.token = token.result()

    def stop(self) -> None:
        post(self.token, self._stopping.set)

    def _serve(self, token: "Future[trio.lowlevel.TrioToken]") -> None:
        async def main() -> None:
            token.set_result(trio.lowlevel.current_trio_token())
            await self._stopping.wait()

        try:
            trio.run(main)
        except BaseException as error:
            if token.done():
                raise
            token.set_exception(error)
        finally:
            self._on_exit()
