"""A toolbox: the tools of one run, and what each of its requests offers."""

import functools
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Protocol, TypeAlias

import attrs

from kedi_actors.bridge.service import Services
from kedi_actors.errors import ProfileError
from kedi_actors.loop.context import Offer
from kedi_actors.loop.values import AgentTool, ToolSpec
from kedi_actors.policy.approval import Risk
from kedi_actors.schemas import Output
from kedi_actors.tools.call import Call
from kedi_actors.transcript import RESULT_TOOL
from kedi_actors.transcript.compaction import PAGING_TOOL

Gate: TypeAlias = Callable[[Risk, Call], Awaitable[None]]
"""Approves a call that a backend runs itself."""


class Tool(Protocol):
    @property
    def spec(self) -> ToolSpec: ...

    async def run(self, call: Call) -> None:
        """Call `call.begin` before any effect, and record the result on `call`."""


class ToolSource(Protocol):
    """Tools that are known only once something has been started or read."""

    async def tools(self, services: Services, cwd: Path | None) -> Iterable[Tool]:
        """Awaited before each start, so an error here costs no budget."""


@attrs.frozen(eq=False, slots=False)
class Toolbox:
    _tools: tuple[Tool, ...]
    _instructions: str
    _model: str
    _asks_through_a_tool: bool
    gate: Gate
    run_own: Callable[[AgentTool, Call], Awaitable[None]]
    by_name: dict[str, Tool] = attrs.field(init=False, factory=dict)

    def __attrs_post_init__(self) -> None:
        for tool in self._tools:
            name = tool.spec.name
            if self.by_name.setdefault(name, tool) is not tool or name == RESULT_TOOL:
                raise ProfileError(
                    f"Two tools are named {name!r}, counting the runtime's own. Rename one."
                )

    def adding(self, tools: Iterable[Tool]) -> "Toolbox":
        return attrs.evolve(self, tools=(*self._tools, *tools))

    @functools.cached_property
    def offer(self) -> Callable[[Output | None, bool], Offer]:
        """The tool for paging is offered only on need, as it would cost every request tokens."""
        specs = [tool.spec for tool in self._tools]
        instructions, model, through_a_tool = (
            self._instructions,
            self._model,
            self._asks_through_a_tool,
        )

        @functools.lru_cache(maxsize=16)
        def offer(output: Output | None, paging: bool) -> Offer:
            offered = [spec for spec in specs if paging or spec.name != PAGING_TOOL]
            return Offer.of(instructions, model, offered, output, through_a_tool)

        return offer
