"""The SQL by which other processes reach a conversation's holder: commands and decisions.

A command is addressed to a conversation, not to a process. Its answer is committed along with what
it changed, so after a takeover it has either been carried out once or is still there to be read.
"""

import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from kedi_actors.store.changes import dump, key_of
from kedi_actors.store.tables import NOBODY, Tables
from kedi_actors.transcript import codec

_TO = "JOIN kedi_conversations c ON c.id = conversation"
_ONLY_LOOKING = ("wait", "read")


class Command(NamedTuple):
    id: str
    conversation: str
    body: Any


class Sent(NamedTuple):
    """What has become of one of our own commands."""

    answer: Any
    is_held: bool
    is_unfinished: bool


class Mail(NamedTuple):
    commands: list[Command]
    """For the conversations that we hold, oldest first. One with no body mustn't be begun."""
    sent: dict[str, Sent]
    decisions: dict[str, Any]


def read(tables: Tables, *, has_sent: bool, has_deferred: bool) -> Mail:
    db, ours = tables.db, "c.holder = ? AND c.held = 1"
    commands = db.execute(
        f"SELECT m.id, conversation, command, sender FROM kedi_commands m {_TO} "
        f"WHERE {ours} AND answer IS NULL ORDER BY sent",
        tables.me,
    )
    mail = Mail([], {}, {})
    for key, to, body, sender in commands:
        if tables.is_alive(sender):  # Otherwise nobody was told that it had been taken.
            mail.commands.append(Command(key, to, codec.parse(body)))
        elif codec.parse(body)["do"] not in _ONLY_LOOKING:
            # Its sender may be back, and then it mustn't be carried out for a second time.
            mail.commands.append(Command(key, to, None))
    if has_sent:
        for key, answer, holder, held, unfinished in db.execute(
            f"SELECT m.id, answer, holder, held, unfinished FROM kedi_commands m {_TO} "
            "WHERE sender = ?",
            tables.me,
        ):
            is_held = bool(answer or (held and tables.is_alive(holder)))
            mail.sent[key] = Sent(answer and codec.parse(answer), is_held, bool(unfinished))
    if has_deferred:
        decided = db.execute(
            f"SELECT a.id, decision FROM kedi_approvals a {_TO} "
            f"WHERE {ours} AND decision IS NOT NULL",
            tables.me,
        )
        mail.decisions.update({key: codec.parse(decision) for key, decision in decided})
    return mail


def send(tables: Tables, command: Command) -> None:
    key, to, body = command
    for (holder,) in tables.db.execute("SELECT holder FROM kedi_conversations WHERE id = ?", to):
        tables.db.execute(
            "INSERT INTO kedi_commands VALUES (?, ?, ?, ?, ?, NULL) ON CONFLICT (id) DO NOTHING",
            *(key, to, tables.me, time.time(), dump(body)),
        )
        tables.db.wake(holder)


def answer(tables: Tables, command_id: str, value: object) -> None:
    db = tables.db
    db.execute("UPDATE kedi_commands SET answer = ? WHERE id = ?", dump(value), command_id)
    for (sender,) in db.execute("SELECT sender FROM kedi_commands WHERE id = ?", command_id):
        db.wake(sender)


def withdraw(tables: Tables, command: Command) -> bool:
    """Returns whether it's certain that it has changed nothing, and never will."""
    db, (key, to, body), may_have_read = tables.db, command, False
    for holder, held, head in db.execute(
        f"SELECT holder, held, head FROM kedi_conversations WHERE id = ? {db.for_update}", to
    ):
        if held and tables.is_alive(holder):
            return False
        may_have_read = holder != NOBODY and codec.parse(head)["sharing"]["held"]
    if db.execute("SELECT 1 FROM kedi_commands WHERE id = ? AND answer IS NOT NULL", key):
        return False
    db.execute("DELETE FROM kedi_commands WHERE id = ?", key)
    if may_have_read and body["do"] not in _ONLY_LOOKING:
        # Its holder may only be cut off, with this carried out and waiting to be committed.
        take = "UPDATE kedi_conversations SET holder = ?, held = 0, serial = serial + 1"
        db.execute(f"{take} WHERE id = ?", NOBODY, to)
    return True


def discard(tables: Tables, command_ids: Iterable[str]) -> None:
    tables.db.execute_all([("DELETE FROM kedi_commands WHERE id = ?", [k]) for k in command_ids])


def approvals(tables: Tables, place: tuple[str | None, str | None] | None) -> dict[str, Any]:
    """The undecided requests in the trees of a parent and owner, or else in all, oldest first."""
    rows = tables.db.execute(
        f"SELECT a.id, request, top.place FROM kedi_approvals a {_TO} "
        "JOIN kedi_conversations top ON top.id = c.tree WHERE decision IS NULL "
        f"{'AND top.place = ?' if place else ''} ORDER BY asked, a.id",
        *([key_of(*place)] if place else []),
    )
    return {key: codec.parse(request) for key, request, _ in rows}


def decide(tables: Tables, approval_id: str, decision: object) -> bool:
    """Returns whether this very decision is the one that counts, so that it's safe to retry."""
    db, written = tables.db, dump(decision)
    undecided = "UPDATE kedi_approvals SET decision = ? WHERE id = ? AND decision IS NULL"
    db.execute(undecided, written, approval_id)
    mark = key_of(approval_id, written)
    for conversation, holder in db.execute(
        f"SELECT c.id, holder FROM kedi_approvals a {_TO} WHERE a.id = ? AND decision = ?",
        approval_id,
        written,
    ):
        leave_mark(tables, mark, conversation)  # The approval goes as soon as its call runs.
        db.wake(holder)
    return has_mark(tables, mark)


def leave_mark(tables: Tables, mark: str, conversation: str) -> None:
    """By this, a retry knows of a commit that was made but never acknowledged.

    It's an answered command from nobody, so a sweep deletes it after an hour.
    """
    insert = "INSERT INTO kedi_commands VALUES (?, ?, ?, ?, '', '') ON CONFLICT (id) DO NOTHING"
    tables.db.execute(insert, mark, conversation, NOBODY, time.time())


def has_mark(tables: Tables, mark: str) -> bool:
    return bool(tables.db.execute("SELECT 1 FROM kedi_commands WHERE id = ?", mark))
