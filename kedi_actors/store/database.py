"""What the SQL needs of a database: transactions, a lock that dies with its process, and a bell.

A process is a *holder*, with a random number. It takes one lock on that number, and writes the
number on each conversation that it's running. So one look says whether all of those are lost.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol, TypeAlias

Statement: TypeAlias = tuple[str, Sequence[object]]
"""With its parameters, which are numbers, ASCII text or None."""


class Transaction(Protocol):
    """Statements use `?` for their parameters."""

    for_update: str
    """What ends a SELECT whose rows nobody else may change before this commits."""

    def execute(self, statement: str, *parameters: object) -> list[Any]:
        """Returns its rows."""

    def execute_all(self, statements: Sequence[Statement]) -> list[int]:
        """In one exchange with the server. Returns how many rows each has changed."""

    def has_table(self, name: str) -> bool: ...

    def lock_schema(self) -> None:
        """Keep anyone else from making the tables before this commits."""

    def is_alive(self, holder: int) -> bool:
        """Whether another holder still has its lock."""

    def wake(self, holder: int) -> None:
        """Have its `listen` call back, once this has committed."""


class Connection(Protocol):
    """One thread at a time may use it. It connects, and takes its lock, whenever it has to."""

    def transaction(self, *, writes: bool) -> AbstractContextManager[Transaction]:
        """Raises `StateError` for whatever goes wrong. Without `writes`, statements stand alone."""

    def attempt(self, statements: Sequence[Statement]) -> list[int] | None:
        """`execute_all` as a whole transaction. None if that broke a constraint, and was undone."""

    def close(self) -> None: ...

    async def listen(self, woken: Callable[[], None]) -> None:
        """In Trio, until it's cancelled. A wake may be missed, which only makes news late."""


class Database(Protocol):
    @property
    def name(self) -> str:
        """For errors, so it has no password."""

    @property
    def files(self) -> tuple[Path, ...]:
        """Those that it has on this machine."""

    def connection(self, holder: int) -> Connection: ...


def marks(count: int) -> str:
    """What follows IN or VALUES."""
    return f"({', '.join('?' * count)})"
