"""A handle on a run that another process, or another scope, is running."""

import secrets
from functools import partial
from typing import Any

import attrs
import trio

from kedi_actors import text
from kedi_actors.actors.lifecycle import Status
from kedi_actors.actors.mailbox import Receipt, check_redirect, is_too_large, letter_of
from kedi_actors.errors import SubagentError
from kedi_actors.result import SubagentResult
from kedi_actors.runtime.handle import SubagentTask
from kedi_actors.runtime.outcomes import error_of
from kedi_actors.runtime.owner import Owner
from kedi_actors.runtime.run import current_caller
from kedi_actors.runtime.shared.asking import TAKEOVER_SECONDS, Mirror
from kedi_actors.runtime.shared.reading import RemoteReader
from kedi_actors.runtime.shared.runs import SharedRuns, shared_runs
from kedi_actors.schemas import Output
from kedi_actors.store.offline import cancel_lost
from kedi_actors.store.records import ErrorRecord, RunRecord
from kedi_actors.transcript import Content, Input, Transcript, codec
from kedi_actors.usage import Usage


async def attach(owner: Owner, run_id: str, output: Output | None) -> SubagentTask:
    shared = shared_runs(owner, "attach()")
    known = owner.runs.get(run_id) if isinstance(run_id, str) else None
    if known and known.job:
        await trio.lowlevel.checkpoint()
        return SubagentTask(known, owner)
    record = await shared.store().find(run_id) if isinstance(run_id, str) else None
    if not (record and record.has_run(run_id) and (record.parent, record.owner) == owner.place[:2]):
        raise SubagentError(
            f"not_authorized: {run_id!r} is not a run stored for this scope's parent and owner. "
            "Open the scope as the one that started it was opened."
        )
    owner.find_profile(record.subagent)
    shared.asking.mirrors.add(mirror := Mirror(record))
    return AttachedTask(Remote(owner, shared, mirror), run_id, output)


@attrs.frozen
class Remote:
    """A conversation that is held elsewhere, as one scope reaches it."""

    owner: Owner
    shared: SharedRuns
    mirror: Mirror

    async def ask(self, body: dict[str, Any], patience: float) -> dict[str, Any] | None:
        """None if there was no live run or session to carry it out."""
        self.owner.check_open()
        if caller := current_caller.get():
            caller.fence.check()
        answer: dict[str, Any] | None = None
        with trio.CancelScope() as asking:
            self.owner.sessions.add(asking.cancel)  # No wait outlasts its scope.
            try:
                answer = await self.shared.asking.ask(self.mirror, body, patience)
                await self.shared.asking.refresh(self.mirror)
            finally:
                self.owner.sessions.discard(asking.cancel)
        self.owner.check_open()
        if answer and "error" in answer:
            error = error_of(ErrorRecord(*answer["error"]), body.get("run", self.mirror.record.id))
            error.transcript = Transcript(self.mirror.record.entries)
            raise error
        return answer if answer and "value" in answer else None


def sending(message: Content, interrupt: bool, keep_children: bool) -> dict[str, Any] | None:
    """None if it's too large for any mailbox, and so isn't worth storing."""
    check_redirect(interrupt, keep_children)
    letter = letter_of(message)
    if is_too_large(text.size(letter.text), letter.attachments):
        return None
    how = [bool(interrupt), bool(keep_children)]
    return {"do": "send", "letter": codec.unstructure(letter), "how": how}


class AttachedTask(SubagentTask):
    """Its properties show the store, and so may be a moment behind. Its methods never are."""

    __slots__ = ("_output", "_remote", "_run_id")

    def __init__(self, remote: Remote, run_id: str, output: Output | None) -> None:
        self._remote, self._run_id, self._output = remote, run_id, output
        self._owner = remote.owner

    def __repr__(self) -> str:
        return f"<SubagentTask {self.subagent!r} ({self._run_id}), attached, {self.status}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AttachedTask) and other._run_id == self._run_id

    def __hash__(self) -> int:
        return hash(self._run_id)

    @property
    def run_id(self) -> str:
        return self._run_id

    @property
    def subagent(self) -> str:
        return self._remote.mirror.record.subagent

    @property
    def status(self) -> Status:
        return self._record.status

    @property
    def revision(self) -> int:
        return self._record.revision

    @property
    def transcript(self) -> Transcript:
        return Transcript(self._remote.mirror.shown.entries)

    @property
    def usage(self) -> Usage:
        return self._record.usage.as_usage()

    @property
    def _record(self) -> RunRecord:
        runs = self._remote.mirror.shown.runs
        return next(each for each in reversed(runs) if each.run_id == self._run_id)

    def stream(self) -> RemoteReader:
        return RemoteReader(self._owner, self._remote.mirror, self._ask, self._run_id)

    async def wait(self) -> SubagentResult:
        self._owner.check_open()
        return await (await self._owner.host.call(self._ended)).wait()

    async def resume(self, message: Content | None = None, *, deps: object = None) -> SubagentTask:
        self._owner.check_open()
        return await (await self._owner.host.call(self._restored)).resume(message, deps=deps)

    async def _start(
        self, task: Input | None, output: Output | None, deps: object, resuming: bool
    ) -> SubagentTask:
        self._owner.check_open()
        restored = await self._owner.host.call(self._restored)
        return await restored._start(task, output, deps, resuming)

    async def _send(self, message: Content, interrupt: bool, keep_children: bool) -> Receipt:
        if (body := sending(message, interrupt, keep_children)) is None:
            return Receipt("rejected", "input_too_large", None, self._run_id, self.revision)
        return await self._receipt(body)

    async def _wrap_up(self, interrupt: bool) -> Receipt:
        return await self._receipt({"do": "wrap up", "interrupt": bool(interrupt)})

    async def _cancel(self) -> bool:
        if (caller := current_caller.get()) and caller.fence.cause:
            return False
        while self._is_in_flight:
            if answer := await self._remote.ask({"do": "cancel", "run": self._run_id}, 0):
                return bool(answer["value"])
            # Nobody is running it, but the next scope that recovers would. So it ends here.
            end = partial(cancel_lost, run_id=self._run_id, mark=secrets.token_hex(12))
            store = self._remote.shared.store()
            has_ended = await store.use(end, writes=True) if self._is_in_flight else False
            if has_ended:
                await self._remote.shared.asking.refresh(self._remote.mirror)
                return True
        return False

    async def _receipt(self, body: dict[str, Any]) -> Receipt:
        if (caller := current_caller.get()) and caller.fence.cause:
            return Receipt.not_authorized(self._run_id)
        if answer := await self._ask(body):
            return Receipt(*answer["value"])
        return Receipt("rejected", "task_finished", None, self._run_id, self.revision)

    async def _ask(self, body: dict[str, Any]) -> dict[str, Any] | None:
        return await self._remote.ask(body | {"run": self._run_id}, TAKEOVER_SECONDS)

    async def _ended(self) -> SubagentTask:
        while True:
            if self._is_in_flight:
                await self._ask({"do": "wait"})
            try:
                return await self._restored()
            except SubagentError:  # A process may have taken it over at this very moment.
                record = await self._remote.shared.store().find(self._run_id)
                if not (record and record.is_held and self._is_in_flight):
                    raise

    @property
    def _is_in_flight(self) -> bool:
        record, is_taken_up = self._remote.mirror.record, self._remote.mirror.is_taken_up
        return record.has_in_flight(self._run_id) and not (record.has_stopped or is_taken_up)

    async def _restored(self) -> SubagentTask:
        owner, shared = self._owner, self._remote.shared
        owner.check_open()
        if (await shared.asking.refresh(self._remote.mirror)).is_held and self._is_in_flight:
            problem = f"{self._run_id} is still running. Send it a message, or wait for it."
            raise SubagentError(problem, self._run_id)
        run = await shared.restore(self._run_id, owner.place, owner.find_profile, self._output)
        return SubagentTask(run, owner)
