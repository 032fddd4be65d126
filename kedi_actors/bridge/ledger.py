"""The ledger: work that has started and not yet ended, wherever it runs."""

import contextvars
from collections.abc import Callable, Iterator

import attrs


def nothing() -> None:
    pass


def _no() -> bool:
    return False


@attrs.define(eq=False)
class Work:
    """One Trio task, asyncio job or thread. Use it only from Trio."""

    run_id: str
    label: str
    cancel: Callable[[], None] = nothing
    """Asks it to stop. Only `end` says that it has."""
    insist: Callable[[], None] = nothing
    """Asks again, at the cost of its cleanup, once it has been given up on."""
    force: Callable[[], bool] = _no
    """Called once if it misses the bound. Returns whether it did anything worth one more bound."""
    of_call: bool = False
    """Whether it belongs to a tool call, and not to the adapter."""
    _ledgers: tuple["Ledger", ...] = ()

    def end(self) -> None:
        ledgers, self._ledgers = self._ledgers, ()
        for ledger in ledgers:
            del ledger._work[self]
        for ledger in ledgers:
            if not ledger._work:
                ledger.on_empty()


@attrs.define(eq=False)
class Ledger:
    run_id: str = ""
    on_empty: Callable[[], None] = nothing
    _work: dict[Work, None] = attrs.Factory(dict)

    def begin(self, label: str, cancel: Callable[[], None] = nothing) -> Work:
        work = Work(self.run_id, label, cancel)
        self.adopt(work)
        return work

    def adopt(self, work: Work) -> None:
        """Also list work that another ledger began."""
        if work not in self._work:
            self._work[work] = None
            work._ledgers += (self,)

    def __iter__(self) -> Iterator[Work]:
        return iter(list(self._work))

    def __len__(self) -> int:
        return len(self._work)


current_ledger: contextvars.ContextVar[Ledger | None] = contextvars.ContextVar(
    "kedi_ledger", default=None
)


def begin(label: str, cancel: Callable[[], None] = nothing) -> Work:
    """Charge work to the current attempt, if there is one."""
    ledger = current_ledger.get()
    return Work("", label, cancel) if ledger is None else ledger.begin(label, cancel)
