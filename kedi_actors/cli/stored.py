"""`run --store`: the key that a program is resumed by, and approvals that wait in the store."""

import secrets
import sys

import attrs

from kedi_actors.cli import escapes
from kedi_actors.errors import ProfileError, StateError
from kedi_actors.log import logger
from kedi_actors.policy.approval import ApprovalDecision, ApprovalRequest
from kedi_actors.redaction import redact
from kedi_actors.store import offline
from kedi_actors.store.location import database_at


@attrs.frozen
class Stored:
    url: str = attrs.field(repr=False)
    key: str
    """The owner of all the program's runs."""
    always_defers: bool

    def announce(self) -> None:
        notice = f"If it stops early, run the same command with --resume {self.key}"
        print(escapes.line(notice), file=sys.stderr, flush=True)

    def defer(self, request: ApprovalRequest) -> ApprovalDecision:
        logger.warning(
            "%s waits for approval, for %r. List and decide it with 'kedi-actors approve STORE'.",
            request.tool_name,
            request.path[-1],
        )
        return ApprovalDecision.defer()


def choose(url: str, resume: str | None, defer: bool, approve: bool) -> Stored:
    """A key that is mistyped is refused, since the whole program would be paid for again."""
    database = database_at(url)
    if defer and approve:
        raise ProfileError("Give either --defer or --approve, not both.")
    if resume is None:
        return Stored(url, f"prog_{secrets.token_hex(6)}", defer)
    with offline.existing(database) as tables:
        holders = tables.holders(resume)
        if not holders:
            raise StateError(
                f"{database.name} holds no task of {redact(resume)!r}. Check the key, or leave out "
                "--resume to start afresh."
            )
        if any(held and tables.is_alive(holder) for holder, held in holders):
            raise StateError(f"{resume} is still running. Wait for it to end, or stop it.")
    return Stored(url, resume, defer)
