"""What a runtime needs of a store, be it a state file or a database."""

from collections.abc import Callable, Collection
from typing import Protocol, TypeAlias

from kedi_actors.store.records import ConversationRecord

Snapshot: TypeAlias = Callable[[], ConversationRecord]

LINGER_SECONDS = 0.02
"""How long a write that nobody is waiting for gathers more changes."""
SWEEP_SECONDS = 3600


def sweep_seconds(retention: float | None) -> float:
    """How often a store looks for what it should delete."""
    return min(max(retention or SWEEP_SECONDS, 1), SWEEP_SECONDS)


class Store(Protocol):
    """Lookups see all that has been saved, written or not. Each `async` may raise `StateError`."""

    def save(self, key: str, snapshot: Snapshot, *, is_progress: bool = False) -> None:
        """Note that a conversation has changed, so that its whole state is written soon."""

    async def saved(self, ids: Collection[str]) -> None:
        """Return once these conversations are written as they were last saved."""

    async def flush(self) -> None:
        """Return once all are."""

    async def listed(self, parent: str | None, owner: str) -> list[ConversationRecord]:
        """Those that are listed to this parent and owner, least recently changed first.

        A database leaves out all but the latest of those that have finished.
        """

    async def find(self, run_id: str) -> ConversationRecord | None:
        """The conversation that has this run, whoever owns it."""

    async def forget(self, owner: str) -> None:
        """Delete all of this owner's conversations."""
