"""Mailboxes, and the send-only references through which they are reached.

A task hands each letter on to the mailbox of its current attempt. The letter counts against the
task's limits until its delivery is confirmed, and goes back if that attempt is stopped, so it's
there again for the replacement.
"""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple, Protocol, TypeAlias

import attrs
import trio

from kedi_actors import text
from kedi_actors.errors import ProfileError
from kedi_actors.loop.attempt_view import Fence
from kedi_actors.loop.values import Capabilities
from kedi_actors.observe.hooks import Hooks
from kedi_actors.policy.limits import (
    MAX_MAILBOX_ATTACHMENT_BYTES,
    MAX_MAILBOX_BYTES,
    MAX_MESSAGE_BYTES,
    MAX_MESSAGES,
)
from kedi_actors.transcript import Attachment, Input, Sender, new_id
from kedi_actors.transcript.attachments import are_too_large, size_of, split

Reason: TypeAlias = Literal[
    "task_finished", "not_authorized", "unsupported", "busy", "queue_full", "input_too_large"
]
Fate: TypeAlias = Literal["waiting", "delivered", "undelivered"]

NO_TEXT = object()
"""In place of a message, for a request that needs only a receipt and takes no room."""

_ALL = Capabilities()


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


class Recipient(Protocol):
    @property
    def revision(self) -> int: ...
    @property
    def is_idle(self) -> bool:
        """Whether input would begin new work, which needs no support for live input."""

    def can_redirect(self) -> bool: ...
    def redirect(self, keep_children: bool) -> None: ...


@attrs.frozen
class NoAttempt:
    """The recipient of a mailbox that Python code reads, or of a restored run's closed one."""

    revision: int = 0
    is_idle: bool = False

    def can_redirect(self) -> bool:
        return False

    def redirect(self, keep_children: bool) -> None:
        raise AssertionError("There is no attempt to redirect.")


_NOBODY = NoAttempt()


def letter_of(content: object, what: str = "message", sender: Sender | None = None) -> Input:
    words, attachments = split(content) or ("", ())
    if not words.strip():
        raise ProfileError(
            f"A {what} must be text that isn't blank, or a list of text and attachments, not "
            f"{text.shorten(repr(content), 200)}."
        )
    return Input(words, new_id(), sender, attachments)


def check_redirect(interrupt: bool, keep_children: bool) -> None:
    if keep_children and not interrupt:
        raise ProfileError("keep_children goes with interrupt=True, as nothing else stops them.")


def is_too_large(text_bytes: int, attachments: tuple[Attachment, ...]) -> bool:
    """Whether no mailbox could take such a message."""
    return text_bytes > MAX_MESSAGE_BYTES or bool(attachments and are_too_large(attachments))


class _Letter(NamedTuple):
    input: Input
    size: int
    """What it counts for. 0 for the task itself, which the limits don't apply to."""
    is_redirect: bool


@attrs.define(eq=False)
class Mailbox:
    _hooks: Hooks
    _recipient: Recipient = _NOBODY
    _can: Capabilities = _ALL
    admitted: int = 0
    on_letter: Callable[[], None] | None = None
    _letters: dict[str, _Letter] = attrs.Factory(dict)
    _onward: "Mailbox | None" = None
    """While this is set, it holds all the letters."""
    _sealed: bool = False
    _undelivered: tuple[str, ...] = ()
    _news: trio.Event | None = None

    def reference(self, sender: Sender | None = None) -> "Reference":
        """For the owner, or else for the child that `sender` names."""
        return Reference(self, sender)

    def put(self, letter: Input, *, counted: bool = True, is_redirect: bool = False) -> None:
        size = text.size(letter.text) if counted else 0
        self._held[letter.id] = _Letter(letter, size, is_redirect)
        self.admitted += 1
        self._hooks.input(letter.id, "admitted", self._recipient.revision)
        if self.on_letter:
            self.on_letter()
        self.wake()

    def hand_on(self) -> "Mailbox":
        """Make a mailbox for an attempt, and move every letter there, and any that comes later."""
        self._onward = Mailbox(self._hooks, self._recipient, letters=self._letters)
        self._letters = {}
        return self._onward

    def take_back(self) -> None:
        if (onward := self._onward) is not None:
            onward._letters, self._letters, self._onward = self._letters, onward._letters, None
            onward._recipient = _NOBODY

    def seal(self) -> None:
        """Refuse all further input."""
        self._sealed = True

    def close(self) -> list[Input]:
        """Refuse further input, and report and release the rest. Returns the redirects among it."""
        self._sealed, self._undelivered = True, tuple(self._letters)
        redirects = [letter.input for letter in self._letters.values() if letter.is_redirect]
        self._letters.clear()
        self._recipient = NoAttempt(revision) if (revision := self._recipient.revision) else _NOBODY
        for message_id in self._undelivered:
            self._hooks.input(message_id, "undelivered", revision)
        self.wake()
        return redirects

    def wake(self) -> None:
        """Wake the reader: a letter has come, or one of its children has ended."""
        if self._onward is not None:
            self._onward.wake()
        elif self._news is not None:
            self._news.set()
            self._news = None

    # For the reader.

    def __len__(self) -> int:
        return len(self._held)

    def waiting(self) -> list[Input]:
        return [letter.input for letter in self._held.values()]

    def confirm(self, message_ids: Iterable[str]) -> None:
        for message_id in message_ids:
            if self._letters.pop(message_id, None):
                self._hooks.input(message_id, "delivered", self._recipient.revision)
        if not self._letters:
            self._letters.clear()  # Which frees its table, 1% of a parked task.

    async def news(self) -> None:
        """Wait until the next `wake`."""
        if self._news is None:
            self._news = trio.Event()
        await self._news.wait()

    # For references.

    @property
    def _held(self) -> dict[str, _Letter]:
        return self._letters if self._onward is None else self._onward._letters

    def _admit(self, letter: Input | None, interrupt: bool, keep_children: bool) -> Receipt:
        recipient, run_id = self._recipient, self._hooks.run_id
        if reason := self._refusal(letter, interrupt):
            self._hooks.rejected(reason)
            return Receipt("rejected", reason, None, run_id, recipient.revision)
        if interrupt:  # First, so that the old attempt never sees the letter that supersedes it.
            recipient.redirect(keep_children)
        if letter:
            self.put(letter, is_redirect=interrupt)
        status: Literal["queued", "interrupt_requested"]
        status = "interrupt_requested" if interrupt else "queued"
        return Receipt(status, None, letter.id if letter else None, run_id, recipient.revision)

    def _refusal(self, letter: Input | None, interrupt: bool) -> Reason | None:
        if self._sealed:
            return "task_finished"
        is_live = (letter or interrupt) and not self._recipient.is_idle
        attachments = letter.attachments if letter else ()
        if (is_live and not self._can.supports_live_input) or (
            attachments and not self._can.supports_attachments
        ):
            return "unsupported"
        size = text.size(letter.text) if letter else 0
        if is_too_large(size, attachments):
            return "input_too_large"
        if interrupt and not self._recipient.can_redirect():
            return "busy"
        held = [each for each in self._held.values() if each.size]
        if letter and held and _overflows(held, size, 1):
            return "queue_full"
        if attachments:
            waiting = [a for each in held for a in each.input.attachments]
            if size_of([*waiting, *attachments]) > MAX_MAILBOX_ATTACHMENT_BYTES:
                return "queue_full"
        # Half is the children's, so that they can't crowd out the owner's redirect.
        if letter and letter.sender and _overflows([h for h in held if h.input.sender], size, 2):
            return "queue_full"
        return None


def _overflows(held: list[_Letter], size: int, share: int) -> bool:
    total = sum(letter.size for letter in held) + size
    return len(held) >= MAX_MESSAGES // share or total > MAX_MAILBOX_BYTES // share


@attrs.define(eq=False)
class Reference:
    """The right to send to one mailbox, under one name. It's handed over once, and then held."""

    _mailbox: Mailbox
    _sender: Sender | None

    @trio.lowlevel.enable_ki_protection
    def send(
        self,
        message: object,
        behind: Fence | None,
        *,
        interrupt: bool = False,
        keep_children: bool = False,
    ) -> Receipt:
        """`behind` is the fence of the attempt that is sending, if one is."""
        check_redirect(interrupt, keep_children)
        letter = None if message is NO_TEXT else letter_of(message, sender=self._sender)
        if behind and behind.cause:
            self._mailbox._hooks.rejected("not_authorized")
            return Receipt.not_authorized(self._mailbox._hooks.run_id)
        return self._mailbox._admit(letter, interrupt, keep_children)

    def fate(self, message_id: str) -> Fate:
        """Of a message that was admitted."""
        if message_id in self._mailbox._held:
            return "waiting"
        return "undelivered" if message_id in self._mailbox._undelivered else "delivered"
