"""A role: a profile with everything about it resolved, once, for one runtime."""

import functools
import weakref
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import attrs

from kedi_actors.actors.services import Services
from kedi_actors.bridge.host import Host
from kedi_actors.bridge.ledger import Ledger
from kedi_actors.bridge.threads import run_in_thread
from kedi_actors.errors import CapabilityError, ProfileError
from kedi_actors.loop.slots import Slots
from kedi_actors.models import prices
from kedi_actors.models.prices import ModelName
from kedi_actors.policy.approval import Risk
from kedi_actors.policy.ceiling import Ceiling
from kedi_actors.policy.limits import Implied, RunBudget, SubagentUsageLimits, caps_tokens
from kedi_actors.policy.profile import Profile
from kedi_actors.port import RESULT_TOOL, Capabilities, Driver, Setup, ToolSpec
from kedi_actors.schemas import Output

if TYPE_CHECKING:
    from kedi_actors.actors.journal import Call
    from kedi_actors.actors.task import Task


@runtime_checkable
class Backend(Protocol):
    """An adapter, as far as the runtime is concerned."""

    @property
    def name(self) -> str: ...

    @property
    def capabilities(self) -> Capabilities: ...

    @property
    def model(self) -> object: ...

    @property
    def needs_stand_in(self) -> bool: ...

    @property
    def takes_model(self) -> bool: ...

    @property
    def has_shell(self) -> bool: ...

    @property
    def state_format(self) -> str: ...

    def identify(self, model: object) -> ModelName | None: ...

    def max_tools(self, model: object) -> int | None: ...

    def dump_state(self, state: Any) -> Any: ...

    def load_state(self, stored: Any) -> Any: ...

    async def connect(self, setup: Setup, host: Host) -> Driver: ...


class Tool(Protocol):
    @property
    def spec(self) -> ToolSpec: ...

    async def run(self, call: "Call") -> None:
        """Call `call.begin` before any effect, and record the result on `call`."""


class ToolSource(Protocol):
    """Tools that are known only once something has been started or read."""

    async def tools(self, services: Services, cwd: Path | None) -> Iterable[Tool]:
        """Awaited before each start, so an error here costs no budget."""


class Toolbox:
    def __init__(self, tools: Iterable[Tool]) -> None:
        self.by_name: dict[str, Tool] = {}
        for tool in tools:
            name = tool.spec.name
            if name in self.by_name or name == RESULT_TOOL:
                raise ProfileError(
                    f"Two tools are named {name!r}, counting the runtime's own. Rename one."
                )
            self.by_name[name] = tool
        self.specs = tuple(tool.spec for tool in self.by_name.values())


@attrs.frozen
class Terms:
    """What differs between running a profile as a child and running it as a root."""

    tools: Toolbox
    limits: SubagentUsageLimits
    timeout: float
    budget: RunBudget | None


@attrs.define(eq=False)
class Commons:
    """What all roles of one runtime share."""

    cleanup_timeout: float
    max_concurrent_requests: int | None
    state_path: Path | None = None
    ceiling: Ceiling = attrs.Factory(Ceiling)
    """What is above the top of each tree."""
    live: dict["Task", None] = attrs.Factory(dict)
    """For statistics only. Nothing is addressed through it."""
    stragglers: Ledger = attrs.Factory(Ledger)
    _slots: weakref.WeakKeyDictionary[Host, Slots] = attrs.Factory(weakref.WeakKeyDictionary)

    _services: weakref.WeakKeyDictionary[Host, Services] = attrs.Factory(weakref.WeakKeyDictionary)

    def services(self, host: Host) -> Services:
        return self._services.setdefault(host, Services())

    def slots(self, host: Host) -> Slots | None:
        if self.max_concurrent_requests is None:
            return None
        if host not in self._slots:
            self._slots[host] = Slots(self.max_concurrent_requests)
        return self._slots[host]


@attrs.define(eq=False)
class Role:
    profile: Profile
    backend: Backend
    setup: Setup
    output: Output | None
    children: dict[str, "Role"]
    as_child: Terms
    as_root: Terms
    commons: Commons
    gate: Callable[[Risk, "Call"], Awaitable[None]]
    """Approves the calls that its backend runs itself."""
    sources: tuple[ToolSource, ...] = ()
    model_name: ModelName | None = None
    priced: bool = False
    """Known once it has connected. A local model is free."""
    _connected: tuple[Host, Driver] | None = None

    def cost(self, *tokens: int) -> float:
        return (self.priced and self.model_name and prices.cost(self.model_name, *tokens)) or 0.0

    def check_priced(self) -> None:
        if not self.priced:
            model = f"the model {self.model_name.model!r}" if self.model_name else "its model"
            raise CapabilityError(
                f"Profile {self.profile.name!r} can't run under a cost_usd cap, because {model} "
                "has no known price. Cap tokens or requests instead, or update genai-prices."
            )

    def check_enforceable(
        self, limits: SubagentUsageLimits, budgets: Sequence[RunBudget], sandbox: str | None
    ) -> None:
        """Raise if a limit or ceiling that somebody asked for would not bind this backend."""
        can = self.backend.capabilities
        if can.supports_token_limits and can.supports_tool_limits and can.supports_sandbox:
            return
        bounds: list[SubagentUsageLimits | RunBudget] = [limits, *budgets]
        if not can.supports_token_limits and caps_tokens(limits, budgets):
            what, remedy = "a token limit", "Drop that"
        elif not can.supports_tool_limits and any(
            not isinstance(bound.tool_calls_limit, Implied | None) for bound in bounds
        ):
            what, remedy = "a tool_calls_limit", "Set that to None"
        elif not can.supports_sandbox and sandbox not in (None, "danger-full-access"):
            what, remedy = f"the sandbox {sandbox!r}", "Drop that from it and its ancestors"
        else:
            return
        raise CapabilityError(
            f"Profile {self.profile.name!r} needs to enforce {what}, which the "
            f"{self.backend.name} adapter can't. {remedy}, or use another adapter."
        )

    def check_tool_count(self, count: int) -> None:
        if (most := self.backend.max_tools(self.setup.model)) is not None and count > most:
            raise ProfileError(
                f"Profile {self.profile.name!r} has {count} tools, counting the runtime's own, and "
                f"its provider takes {most}. Pick those that it needs with McpServer(tools=[...]), "
                "or share them out among subagents."
            )

    async def furnished(self, terms: Terms, host: Host, cwd: Path | None) -> Terms:
        """`terms`, with the tools of this role's sources added."""
        if not self.sources:
            return terms
        tools = list(terms.tools.by_name.values())
        try:
            for source in self.sources:
                tools += await source.tools(self.commons.services(host), cwd)
            return attrs.evolve(terms, tools=Toolbox(tools))
        except ProfileError as error:
            raise ProfileError(f"Profile {self.profile.name!r}: {error}") from error.__cause__

    async def driver(self, host: Host) -> Driver:
        """Connect on first use, and again under a new host. Not a checkpoint after that."""
        if self._connected is None or self._connected[0] is not host:
            driver = await self.backend.connect(self.setup, host)
            if name := self.model_name:  # The price list takes a while to load.
                look_up = functools.partial(prices.cost, name, 1, 1)
                self.priced = await run_in_thread(look_up, "prices", charged=False) is not None
            if self.as_root.budget and self.as_root.budget.cost_usd:
                self.check_priced()
            self._connected = host, driver
        return self._connected[1]
