"""What all the runs of one runtime share, and a snapshot of what they are doing."""

import weakref
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import attrs

from kedi_actors.actors.lifecycle import Status
from kedi_actors.bridge.host import Host
from kedi_actors.bridge.ledger import Ledger
from kedi_actors.bridge.service import Services
from kedi_actors.loop.slots import Slots
from kedi_actors.policy.ceiling import Ceiling
from kedi_actors.usage import Usage

if TYPE_CHECKING:
    from kedi_actors.store.database import Database


@attrs.frozen
class TaskStatistics:
    run_id: str
    parent_run_id: str | None
    subagent: str
    status: Status
    revision: int
    waiting_on: str
    """For people to read, such as "model" or "tool read_file"."""
    pending_messages: int
    usage: Usage


@attrs.frozen
class Straggler:
    """Work that outlasted its teardown and hasn't ended yet."""

    run_id: str
    description: str


@attrs.frozen
class RuntimeStatistics:
    tasks: tuple[TaskStatistics, ...]
    """The live ones."""
    requests_in_flight: int
    requests_waiting: int
    stragglers: tuple[Straggler, ...]


class LiveRun(Protocol):
    def statistics(self) -> tuple[TaskStatistics, bool, bool]:
        """With whether it has a request in flight, and whether it waits for a slot."""


@attrs.define(eq=False)
class RuntimeState:
    cleanup_timeout: float
    max_concurrent_requests: int | None
    state_path: Path | None = None
    state_retention: float | None = None
    database: "Database | None" = None
    has_shell: bool = False
    """Whether any of its agents has one."""
    stored: weakref.WeakKeyDictionary[Host, Any] = attrs.Factory(weakref.WeakKeyDictionary)
    """The `StoredRuns` of each host."""
    sessions: dict[Hashable, Any] = attrs.Factory(dict)
    """The `SessionActor`s that are open, by host, owner, profile and key."""
    ceiling: Ceiling = attrs.Factory(Ceiling)
    """What is above the top of each tree."""
    live: dict[LiveRun, None] = attrs.Factory(dict)
    """For statistics only. Nothing is addressed through it."""
    on_start: Callable[[Any, Any], object] | None = None
    """Gets each new `Run`, at any depth, with its `Owner`, for a person who steers them all."""
    stragglers: Ledger = attrs.Factory(Ledger)
    _slots: weakref.WeakKeyDictionary[Host, Slots] = attrs.Factory(weakref.WeakKeyDictionary)
    _services: weakref.WeakKeyDictionary[Host, Services] = attrs.Factory(weakref.WeakKeyDictionary)

    @property
    def private_paths(self) -> tuple[Path, ...]:
        """Where it stores things, which no agent's shell may read."""
        if path := self.state_path:
            return tuple(Path(f"{path}{end}") for end in ("", ".tmp", ".lock", ".d"))
        return self.database.files if self.database else ()

    def services(self, host: Host) -> Services:
        return self._services.get(host) or self._services.setdefault(host, Services())

    def slots(self, host: Host) -> Slots | None:
        if self.max_concurrent_requests is None:
            return None
        return self._slots.setdefault(host, Slots(self.max_concurrent_requests))

    def statistics(self) -> RuntimeStatistics:
        # This may be called from any thread, so each collection is copied in one step first.
        runs = [run.statistics() for run in list(self.live)]
        return RuntimeStatistics(
            tuple(task for task, _, _ in runs),
            sum(in_flight for _, in_flight, _ in runs),
            sum(queued for _, _, queued in runs),
            tuple(Straggler(work.run_id, work.label) for work in self.stragglers),
        )
