"""One connection to an MCP server, shared by every task that uses the server.

Requests run in the connection's nursery and record their own results. An attempt only waits for
its own, so stopping it can neither harm the connection nor be held up by it.
"""

import math
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import trio
from mcp import Client, MCPError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.types.version import LATEST_HANDSHAKE_VERSION

from kedi_actors import text
from kedi_actors.errors import ProfileError, describe
from kedi_actors.log import logger
from kedi_actors.policy.mcp_server import McpServer, redacted
from kedi_actors.tools.call import Call
from kedi_actors.tools.mcp.catalog import Catalog, mend_listing
from kedi_actors.tools.mcp.http import open_http
from kedi_actors.tools.mcp.results import read
from kedi_actors.tools.mcp.spans import guard_spans
from kedi_actors.tools.mcp.stdio import Stdio

START_SECONDS = 60.0
CANCEL_SECONDS = 1.0
_DRAIN_SECONDS = 5.0
_LAST_LOOKS = 25

guard_spans()


class Connection:
    catalog: Catalog
    lost: trio.Event
    """Once this is set, it takes no more calls."""
    _client: Client
    _requests: trio.Nursery

    def __init__(self, server: McpServer, cwd: Path | None) -> None:
        self._server, self._cwd = server, cwd
        self._stdio: Stdio | None = None
        self._offered = False
        self.ended = trio.Event()

    async def serve(self, started: Callable[["Connection"], None]) -> None:
        """Run until cancelled or lost. Raises `ProfileError` if it never gets to `started`."""
        problem = f"it wasn't ready within {START_SECONDS:g} s"
        try:
            await self._run(started)
        except* KeyboardInterrupt:  # It landed in one of the SDK's tasks, and is the main task's.
            signal.raise_signal(signal.SIGINT)
            problem = "it was interrupted"
        except* Exception as errors:
            problem = _cause(errors)
            if self._offered:
                logger.warning("%r", self._report("failed", problem))
        finally:
            self.ended.set()
        if not self._offered:  # Raised out here, as the original may quote a secret.
            raise ProfileError(self._report("couldn't start", problem, self._remedy()))

    async def _run(self, started: Callable[["Connection"], None]) -> None:
        with trio.move_on_after(START_SECONDS) as limit:
            async with AsyncExitStack() as stack:
                await self._greet(stack)
                self._requests = await stack.enter_async_context(trio.open_nursery())
                try:
                    self.catalog = await Catalog.read(self._client, self._server.name)
                    if self.lost.is_set():
                        raise ProfileError("it stopped at once")
                    limit.deadline, self._offered = math.inf, True
                    started(self)
                    await self.lost.wait()
                    limit.relative_deadline = _DRAIN_SECONDS  # For requests to learn their fate.
                finally:
                    self.lost.set()

    async def _greet(self, stack: AsyncExitStack) -> None:
        """Begin with `initialize`, as the SDK's own first message kills old servers."""
        try:
            await self._open(stack, "legacy")
            # Over HTTP, a newer protocol can cancel a call even where the server keeps no sessions.
            if self._stdio or self._client.protocol_version != LATEST_HANDSHAKE_VERSION:
                return
        except* MCPError as refusals:  # It may speak only a protocol that has no `initialize`.
            if refusals.subgroup(ConnectionClosedError):
                raise
        await stack.aclose()
        await self._open(stack, "auto")

    async def _open(self, stack: AsyncExitStack, mode: str) -> None:
        self._stdio = None if self._server.url else Stdio(self._server, self._cwd)
        self.lost = self._stdio.stopping if self._stdio else trio.Event()
        transport = self._stdio.open() if self._stdio else await open_http(self._server)
        # The SDK would check results against the server's own schema on this thread, unbounded.
        client = Client(
            transport, mode=mode, validate_tool_results=False, cache=None, middleware=[mend_listing]
        )
        self._client = await stack.enter_async_context(client)

    async def call(self, call: Call, name: str, arguments: dict[str, Any]) -> None:
        """Make the call and record what becomes of it. The connection must not be lost."""
        scope, done = trio.CancelScope(), trio.Event()
        call.begin()
        self._requests.start_soon(self._request, call, name, arguments, scope, done)
        try:
            await done.wait()
        finally:
            if not done.is_set():
                await _withdraw(scope, done, call.context.cleanup_timeout)
        if not call.result:
            call.fail(self._report("was disconnected", "effects unknown"))

    @trio.lowlevel.enable_ki_protection
    async def _request(
        self,
        call: Call,
        name: str,
        arguments: dict[str, Any],
        scope: trio.CancelScope,
        done: trio.Event,
    ) -> None:
        try:
            with scope:  # On cancellation, the SDK tells the server.
                result = await self._client.call_tool(name, arguments)
                if result.is_error:
                    call.fail(redacted(self._server, read(result)[0]))
                else:
                    call.succeed(*read(result))
        except SessionNotFoundError:
            self.lost.set()
            call.fail(self._report("refused the call", "its session has expired", "Call again."))
        except ConnectionClosedError as error:
            remedy = "Effects unknown. The next call connects again."
            call.fail(self._report("was lost during the call", _cause(error), remedy))
        except Exception as error:
            call.fail(self._report("failed the call", _cause(error)))
        finally:
            done.set()

    def _remedy(self) -> str:
        if self._stdio:
            return "Check that it runs on its own, and pass the variables that it needs in env."
        return "Check its url and headers, and that it speaks streamable HTTP."

    def _report(self, what: str, problem: str, remedy: str = "") -> str:
        problem = text.shorten(redacted(self._server, problem), 2048).removesuffix(".")
        last_words = self._stdio.last_words if self._stdio else ""
        parts = (f"The MCP server `{self._server}` {what}: {problem}.", remedy, last_words)
        return " ".join(filter(None, parts))


async def _withdraw(request: trio.CancelScope, done: trio.Event, cleanup_timeout: float) -> None:
    # Shielded, within the teardown's time, so that the server is told before anything new starts.
    with trio.move_on_after(min(CANCEL_SECONDS, cleanup_timeout / 2), shield=True):
        # A cancelled request drops its result, so one that is in the pipe or socket is let through
        # first. That takes turns of the loop, which one longer sleep wouldn't promise under load.
        for _ in range(_LAST_LOOKS):
            if not done.is_set():
                await trio.sleep(0.001)
        request.cancel()
        await done.wait()
    request.cancel()


def _cause(error: BaseException) -> str:
    match error:
        case BaseExceptionGroup():
            return _cause(error.exceptions[0])
        case ConnectionClosedError(__cause__=BaseException() as cause):
            return _cause(cause)
        case MCPError() | ProfileError():
            return str(error)
    return describe(error)
