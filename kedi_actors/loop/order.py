"""The order in which tool calls run: a readers-writer lock that is granted in the order written.

A call takes its place before it's known whether it must run alone, since an approval may still
change that. Until it is known, the calls behind it wait.
"""

import attrs
import trio


@attrs.define(eq=False)
class CallOrder:
    _waiting: list["Place"] = attrs.Factory(list)
    _running: int = 0
    _exclusive: bool = False
    """Whether the last call to be let in runs alone."""

    def join(self) -> "Place":
        """Take the next place. Whoever takes one must `leave` it, however the call ends."""
        self._waiting.append(place := Place(self))
        return place

    def _advance(self) -> None:
        while self._waiting:
            place = self._waiting[0]
            if not place._left:
                if place._alone is None or (self._running and (place._alone or self._exclusive)):
                    return
                self._running += 1
                self._exclusive, place._is_in = place._alone, True
                if place._let_in is not None:
                    place._let_in.set()
            del self._waiting[0]


@attrs.define(eq=False)
class Place:
    _order: CallOrder
    _alone: bool | None = None
    _is_in: bool = False
    _left: bool = False
    _let_in: trio.Event | None = None

    def settle(self, *, alone: bool) -> None:
        """Say whether the call must run alone. Only the first word on that counts."""
        if self._alone is None:
            self._alone = alone
            self._order._advance()

    async def wait(self) -> None:
        """Return when the settled call may run. Not a checkpoint if it already may, or has left."""
        if not (self._left or self._is_in):
            self._let_in = trio.Event()
            await self._let_in.wait()

    def leave(self) -> None:
        """The call has ended, will never run, or is one that takes no turn."""
        self._order._running -= self._is_in
        self._is_in, self._left = False, True
        self._order._advance()
