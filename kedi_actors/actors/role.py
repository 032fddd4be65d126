"""A role: a profile with everything about it resolved, once, for one runtime."""

import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import attrs
import trio

from kedi_actors.bridge.host import Host
from kedi_actors.bridge.ledger import Ledger
from kedi_actors.policy.limits import RunBudget, SubagentUsageLimits
from kedi_actors.policy.profile import Profile
from kedi_actors.port import Capabilities, Driver, Setup, ToolSpec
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

    async def connect(self, setup: Setup, host: Host) -> Driver: ...


class Tool(Protocol):
    @property
    def spec(self) -> ToolSpec: ...

    async def run(self, call: "Call") -> None:
        """Call `call.begin` before any effect, and record the result on `call`."""


class Toolbox:
    def __init__(self, tools: Iterable[Tool]) -> None:
        self.by_name = {tool.spec.name: tool for tool in tools}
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
    live: dict["Task", None] = attrs.Factory(dict)
    """For statistics only. Nothing is addressed through it."""
    stragglers: Ledger = attrs.Factory(Ledger)
    _slots: weakref.WeakKeyDictionary[Host, trio.Semaphore] = attrs.Factory(
        weakref.WeakKeyDictionary
    )

    def slots(self, host: Host) -> trio.Semaphore | None:
        if self.max_concurrent_requests is None:
            return None
        if host not in self._slots:
            self._slots[host] = trio.Semaphore(self.max_concurrent_requests)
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
    _connected: tuple[Host, Driver] | None = None

    async def driver(self, host: Host) -> Driver:
        """Connect on first use, and again under a new host. Not a checkpoint after that."""
        if self._connected is None or self._connected[0] is not host:
            self._connected = host, await self.backend.connect(self.setup, host)
        return self._connected[1]
