"""Mailboxes, and the two small ends through which they are used.

A `Reference` can only send, and dies with the attempt that holds it. An `Inbox` can only read,
and belongs to one attempt. A letter stays in the mailbox, counting against its limits, until its
delivery is confirmed, so whatever a superseded attempt took is there again for its replacement.
"""

from collections.abc import Iterable
from typing import Literal, Protocol, TypeAlias

import attrs
import trio

from kedi_actors import text
from kedi_actors.actors.fence import Fence
from kedi_actors.errors import ProfileError
from kedi_actors.events import Emitter, new_message_id

MAX_MESSAGES = 32
MAX_BYTES = 128 * 1024
MAX_MESSAGE_BYTES = 32 * 1024

Reason: TypeAlias = Literal[
    "task_finished", "not_authorized", "unsupported", "busy", "queue_full", "input_too_large"
]


@attrs.frozen
class Receipt:
    """Whether a message was admitted. That doesn't say that the model has read it."""

    status: Literal["queued", "interrupt_requested", "rejected"]
    reason: Reason | None
    message_id: str | None
    target_id: str
    revision: int | None
    """The revision that the message is for. None if the sender may not address the target."""

    @classmethod
    def not_authorized(cls, target_id: str) -> "Receipt":
        return cls("rejected", "not_authorized", None, target_id, None)


@attrs.frozen
class Sender:
    """A child, as its parent knows it."""

    run_id: str
    subagent: str


@attrs.frozen
class Letter:
    id: str
    text: str
    size: int | None
    """What it counts for. None for the task itself, which the limits don't apply to."""
    child: Sender | None = None


class Recipient(Protocol):
    def refused(self, reason: Reason) -> None: ...
    def can_redirect(self) -> bool: ...
    def redirect(self) -> None: ...


@attrs.define(eq=False)
class Mailbox:
    _emitter: Emitter
    _accepts_input: bool = True
    _recipient: Recipient | None = None
    _letters: dict[str, Letter] = attrs.Factory(dict)
    _closed: bool = False
    _waiters: trio.lowlevel.ParkingLot | None = None

    def __len__(self) -> int:
        return len(self._letters)

    def reference(self, holder: Fence | None, child: Sender | None = None) -> "Reference":
        return Reference(self, holder, child)

    def put_task(self, task: str) -> None:
        self._put(Letter(new_message_id(), task, None))

    def seal(self) -> None:
        """Refuse all further input. News of a delivery may still be on its way from a worker."""
        self._closed = True

    def close(self) -> None:
        """Refuse all further input, and report what was never delivered."""
        self._closed = True
        for letter_id in self._letters:
            self._emitter.input(letter_id, "undelivered")
        self._letters.clear()
        self.ring()

    def ring(self) -> None:
        """Wake the reader: a letter has come, or one of its children has ended."""
        if self._waiters:
            self._waiters.unpark_all()

    def _admit(self, message: str, child: Sender | None, interrupt: bool) -> Receipt:
        size, target = text.size(message), self._emitter
        if reason := self._refusal(size, child is not None, interrupt):
            return Receipt("rejected", reason, None, target.run_id, target.revision)
        letter = Letter(new_message_id(), message, size, child)
        if interrupt and self._recipient:
            target.revision += 1
            self._put(letter)
            self._recipient.redirect()
            return Receipt("interrupt_requested", None, letter.id, target.run_id, target.revision)
        self._put(letter)
        return Receipt("queued", None, letter.id, target.run_id, target.revision)

    def _put(self, letter: Letter) -> None:
        self._letters[letter.id] = letter
        self._emitter.input(letter.id, "admitted")
        self.ring()

    def _refusal(self, size: int, from_child: bool, interrupt: bool) -> Reason | None:
        if self._closed:
            return "task_finished"
        if not self._accepts_input:
            return "unsupported"
        if size > MAX_MESSAGE_BYTES:
            return "input_too_large"
        if interrupt and not (self._recipient and self._recipient.can_redirect()):
            return "busy"
        sizes = [letter.size for letter in self._letters.values() if letter.size]
        if len(sizes) >= MAX_MESSAGES or sum(sizes) + size > MAX_BYTES:
            return "queue_full"
        if from_child:  # Half is theirs, so that they can't crowd out the owner's redirect.
            sizes = [letter.size or 0 for letter in self._letters.values() if letter.child]
            if len(sizes) >= MAX_MESSAGES // 2 or sum(sizes) + size > MAX_BYTES // 2:
                return "queue_full"
        return None


@attrs.define
class Reference:
    _mailbox: Mailbox
    _holder: Fence | None
    _child: Sender | None

    @trio.lowlevel.enable_ki_protection
    def send(self, message: str, *, interrupt: bool = False) -> Receipt:
        if not isinstance(message, str) or not message.strip():
            raise ProfileError(f"A message must be text that isn't blank, not {message!r}.")
        mailbox = self._mailbox
        if self._holder and self._holder.cause:
            receipt = Receipt.not_authorized(mailbox._emitter.run_id)
        else:
            receipt = mailbox._admit(text.clean(message), self._child, interrupt)
        if receipt.reason and mailbox._recipient:
            mailbox._recipient.refused(receipt.reason)
        return receipt


@attrs.define
class Inbox:
    _mailbox: Mailbox
    _taken: tuple[str, ...] = ()

    @property
    def has_unread(self) -> bool:
        return any(letter_id not in self._taken for letter_id in self._mailbox._letters)

    def take(self) -> list[Letter]:
        letters = self._mailbox._letters
        unread = [letter for letter in letters.values() if letter.id not in self._taken]
        self._taken = tuple(letters)
        return unread

    def put_back(self, letter_ids: Iterable[str]) -> None:
        self._taken = tuple(set(self._taken).difference(letter_ids))
        self._mailbox.ring()

    def put_back_all(self) -> None:
        self._taken = ()

    def confirm(self, letter_ids: Iterable[str]) -> None:
        for letter_id in letter_ids:
            if self._mailbox._letters.pop(letter_id, None):
                self._mailbox._emitter.input(letter_id, "delivered")

    async def news(self) -> None:
        """Wait until the mailbox next rings."""
        if self._mailbox._waiters is None:
            self._mailbox._waiters = trio.lowlevel.ParkingLot()
        await self._mailbox._waiters.park()
