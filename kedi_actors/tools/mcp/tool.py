"""One tool of an MCP server."""

import re
import zlib
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, Protocol

import attrs

from kedi_actors import text
from kedi_actors.errors import ProfileError
from kedi_actors.loop.values import ToolSpec
from kedi_actors.policy.approval import Risk
from kedi_actors.schemas import Mismatch
from kedi_actors.schemas.arguments import ArgumentRules
from kedi_actors.tools.approvals import Proposal, approved
from kedi_actors.tools.call import Call
from kedi_actors.tools.signature import BadArguments

_UNFIT = re.compile(r"[^A-Za-z0-9_-]|^(?![A-Za-z_])")
_NAME_LENGTH = 64


def fit(name: str, taken: Collection[str]) -> str:
    """A name that providers accept, and the same one each time that the server starts."""
    fitted = _UNFIT.sub("_", name)
    if len(fitted) > _NAME_LENGTH or (fitted != name and fitted in taken):
        return f"{fitted[: _NAME_LENGTH - 9]}_{zlib.crc32(text.clean(name).encode()):08x}"
    return fitted


@attrs.frozen
class Entry:
    name: str
    """The server's own name for the tool."""
    spec: ToolSpec
    rules: ArgumentRules
    hints: dict[str, Any]
    _variants: dict[object, "Entry"] = attrs.field(factory=dict, init=False)

    def changed(self, **spec: Any) -> "Entry":
        """The same object for the same change, since adapters cache by a spec's identity."""
        if (key := tuple(spec.items())) not in self._variants:
            self._variants[key] = attrs.evolve(self, spec=attrs.evolve(self.spec, **spec))
        return self._variants[key]


class Caller(Protocol):
    async def call(self, call: Call, name: str, arguments: dict[str, Any]) -> None: ...


@attrs.frozen
class McpTool:
    _entry: Entry
    _server: str
    _connect: Callable[[], Awaitable[Caller]]
    """Asked for each call, as the server may have to be started again."""

    @property
    def spec(self) -> ToolSpec:
        return self._entry.spec

    async def run(self, call: Call) -> None:
        arguments = await approved(call, self._review)
        if arguments is None:
            return
        try:
            connection = await self._connect()
            if keeper := call.context.conversation.keeper:  # Starting a server may take long.
                await keeper.confirm_hold()
                connection = await self._connect()  # So may that, and this must be a live one.
        except ProfileError as error:
            call.fail(f"This call never started. {error}")
        else:
            await connection.call(call, self._entry.name, arguments)

    async def _review(self, written: Mapping[str, Any] | str) -> Proposal:
        try:
            arguments = await self._entry.rules.check(written)
        except Mismatch as error:
            raise BadArguments(f"Invalid arguments for {self.spec.name}: {error}") from None
        # A server's hint that a tool only reads is its own claim, so only the user's word counts.
        risk: Risk = "read_only" if self.spec.read_only else "mutating"
        return Proposal(arguments, risk, server=self._server, hints=self._entry.hints)
