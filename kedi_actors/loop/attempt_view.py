"""What the loop and the tools know of the attempt that they run in."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

import attrs

from kedi_actors.bridge.service import Serve, Service
from kedi_actors.errors import KediError, ScopeClosed
from kedi_actors.transcript import Input

Stop: TypeAlias = Callable[[], Awaitable[str | None]]
"""Stops a backend. If that had hung, it returns what is known of why, for a timeout's error."""


@attrs.define(eq=False)
class Fence:
    """The one flag that stops a superseded attempt from starting anything.

    It's raised once, from Trio. Any thread may read it.
    """

    run_id: str
    cause: str | None = None
    """Why it was raised, worded to follow "because"."""

    def check(self) -> None:
        if self.cause:
            raise ScopeClosed(
                f"This attempt of {self.run_id} can't start anything more, because {self.cause}. "
                "Let the tool return or raise."
            )


class Inbox(Protocol):
    """The reading end of a mailbox."""

    def __len__(self) -> int: ...
    def waiting(self) -> list[Input]: ...
    def confirm(self, message_ids: Iterable[str]) -> None: ...
    async def news(self) -> None: ...


class Backing(Protocol):
    """For an adapter whose agent is a process of its own."""

    def keep(self, serve: Serve[Any]) -> Service: ...
    def native_stop(self, stop: Stop) -> AbstractContextManager[None]: ...


class AttemptView(Backing, Protocol):
    @property
    def revision(self) -> int: ...
    @property
    def fence(self) -> Fence: ...
    @property
    def mailbox(self) -> Inbox: ...
    @property
    def closed(self) -> bool: ...

    def fail(self, error: KediError) -> None:
        """End the task, without waiting for an SDK to pass an exception on."""

    def deadline_paused(self) -> AbstractContextManager[None]: ...

    def start_call(self, label: str, run: Callable[..., Awaitable[None]], *args: object) -> None:
        """Start `run(*args, on_end)` in the attempt's nursery. It must call `on_end()` last."""
