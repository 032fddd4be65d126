"""Bringing back a tree that another process was running.

All that can fail or wait comes first: reading the tree, connecting its profiles, and taking it,
which is a commit that only one process can make. Then the whole tree is opened in one step, so no
stop or snapshot ever meets half of it. Each run begins once its parent has.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import attrs
import trio

from kedi_actors.actors.lifecycle import Tie
from kedi_actors.errors import RunLost, SubagentError
from kedi_actors.loop.conversation import Conversation
from kedi_actors.loop.stream import TextStream
from kedi_actors.policy.budgets import Account
from kedi_actors.runtime.outcomes import place_of, run_of
from kedi_actors.runtime.owner import Owner, Prepared, Start
from kedi_actors.runtime.profiles import ResolvedProfile
from kedi_actors.runtime.run import Recovered, Run, RunJob, new_run_id
from kedi_actors.runtime.session import SessionActor
from kedi_actors.runtime.shared.held import Deferred, Held
from kedi_actors.runtime.shared.runs import SharedRuns, check_no_session_waits, shared_runs
from kedi_actors.schemas import output_for
from kedi_actors.store.records import (
    ConversationRecord,
    RunRecord,
    Spending,
    Unfinished,
    UsageRecord,
)
from kedi_actors.tools import fates
from kedi_actors.tools.workflow.salvage import Salvage
from kedi_actors.transcript import Notice
from kedi_actors.usage import Usage

_RESTARTED = (
    "Your process was restarted. Go on from where you were. Don't repeat what has finished."
)


async def resume(owner: Owner, start: Start) -> Run:
    """`start` resumes a run that may have been lost, or have lost its process as it stopped."""
    assert start.after
    lost, shared = start.after, shared_runs(owner, "Recovery")
    if isinstance(run := await recover(owner, lost.conversation.id, start), Run):
        return await owner.once_committed(run)
    if not isinstance(lost.outcome, RunLost):
        return await owner.start_for_code(start)
    if (record := await shared.store().find(lost.run_id)) and record.is_held:
        raise SubagentError(f"{lost.run_id} has been taken up already. Attach to it.", lost.run_id)
    # It has been stored as ended since, or else the refusal will say what has become of it.
    again = await shared.restore(lost.run_id, owner.place, owner.find_profile, None)
    return await owner.start_for_code(attrs.evolve(start, after=again))


async def recover(
    owner: Owner, top_id: str, asked: Start | None = None
) -> Run | SessionActor | None:
    """None if it isn't lost after all, another process or owner has it, or it had been stopped.

    `asked` is the resume or the opening of a session that this is for, if any.
    """
    shared = shared_runs(owner, "Recovery")
    records = await shared.store().use(lambda tables: tables.tree(top_id))
    if not (records and (top := records[0]).unfinished) or top.is_held:
        return None
    if not owner.place.may_have(place_of(top)):
        return None
    after = asked and asked.after
    if after and not top.has_in_flight(after.run_id):
        return None
    if after and top.has_stopped:
        check_no_session_waits(top, after.run_id)
    top = top.as_lost() if top.has_stopped else top
    if _left(top).is_due and not (top.session_key or after):
        top = _with_next_turn(top)
    tree = _Tree(shared, records)
    await tree.prepare(owner, top, owner.find_profile(top.subagent), asked)
    return await tree.take(partial(tree.open, owner, top))


def _with_next_turn(record: ConversationRecord) -> ConversationRecord:
    """Nobody can reach a session that has no key, so the turn that it owed comes back as a run."""
    run_id, revision = (new_run_id(), record.runs[-1].revision) if record.runs else (record.id, -1)
    nothing, began_at = UsageRecord.of(Usage()), len(record.entries)
    turn = RunRecord(run_id, "pending", revision, nothing, None, None, began_at)
    assert record.sharing
    left = attrs.evolve(_left(record), seconds_left=None, is_wrapping_up=False)
    sharing = attrs.evolve(record.sharing, unfinished=left)
    return attrs.evolve(record, runs=(*record.runs, turn), sharing=sharing)


class _Plan(NamedTuple):
    start: Start
    prepared: Prepared


class _Tree:
    def __init__(self, shared: SharedRuns, records: list[ConversationRecord]) -> None:
        self._shared, self._records = shared, records
        self._by_run = {run.run_id: record for record in records for run in record.runs}
        self._plans: dict[str, _Plan] = {}
        self._taken: dict[str, tuple[Conversation, Held]] = {}

    async def prepare(
        self,
        owner: Owner,
        record: ConversationRecord,
        profile: ResolvedProfile,
        asked: Start | None = None,
        tie: Tie = Tie.CALL,
    ) -> None:
        left, output = _left(record), profile.output
        if record.in_flight and not (run := record.runs[-1]).typed_by_profile:
            output = output_for(None, run.schema)
        start = asked or Start(profile, None, output, resuming=True, tie=tie)
        if left.is_streamed and not start.stream:
            start = attrs.evolve(start, stream=TextStream())
        prepared = await owner.prepare(start)
        self._plans[record.id] = _Plan(start, prepared)
        above = attrs.evolve(owner.inheritance, ceiling=prepared.ceiling)
        below = attrs.evolve(owner, profile=record.subagent, inheritance=above)
        for child in left.children:
            its = self._by_run.get(child.run_id)
            if not (its and its.has_in_flight(child.run_id) and child.origin):
                continue
            if left.stop and child.origin.tie != Tie.BACKGROUND.name:
                continue
            if (found := profile.children.get(its.subagent)) and not child.is_stopped:
                await self.prepare(below, its, found, tie=Tie[child.origin.tie])

    async def take(
        self, open: Callable[[], Run | SessionActor | None]
    ) -> Run | SessionActor | None:
        shared = self._shared
        # Its runs also know of earlier ones of the same owner, which are other trees' to recover.
        top = self._records[0].id
        lost = [
            each
            for each in self._records
            if each.sharing and each.unfinished
            if each.sharing.tree == top or each.id in self._plans
        ]
        if any(each.is_held for each in lost):
            return None  # It changed hands while it was being read.
        loaded = [shared.load(each) for each in lost]
        for (_, held), record in zip(loaded, lost, strict=True):
            assert isinstance(held, Held)
            if held.serial != record.serial or held.is_running or held.frozen:
                return None  # Another task here has been quicker, or an old copy is still ending.
        try:
            for (conversation, held), record in zip(loaded, lost, strict=True):
                assert isinstance(held, Held) and record.sharing
                sharing = attrs.evolve(record.sharing, held=True, based_on=record.serial)
                held.frozen = attrs.evolve(record, sharing=sharing)
                self._taken[record.id] = conversation, held
                shared.save(held)
            await shared.store().saved(self._taken)
            if any(held.refusal for _, held in self._taken.values()):
                return None
            opened = open()
        except BaseException:
            shared.give_back([held for _, held in self._taken.values() if held.frozen])
            raise
        for _, held in self._taken.values():
            held.frozen = None  # Any that nothing has taken up is now stored as lost.
            shared.save(held)
        shared.store().look_now()  # Commands and decisions may have been waiting.
        return opened

    # In one step.

    def open(self, owner: Owner, top: ConversationRecord) -> Run | SessionActor | None:
        owner.check_open()
        start = self._plans[top.id].start
        if top.session_key and not start.after:
            session = self._open_session(owner, top, top.session_key)
            if _left(top).is_closing:
                session.begin_closing()
            return session
        for letter in _left(top).unread:
            owner.mailbox.put(letter)
        if not top.in_flight:  # All that is left to do is to store how it ended.
            if top.has_stopped:
                self._finish_stop(owner, top, start)
            return None
        if start.after and (account := owner.inheritance.account):
            account.reserve_start(top.subagent)
        job = self._open_run(owner, top, is_top=True)
        if not start.after:
            owner.observe(job.run.run_id)  # Nobody here has asked for it.
        job.start(owner.nursery)
        return job.run

    def _finish_stop(self, owner: Owner, top: ConversationRecord, start: Start) -> None:
        """Its teardown would have told the model what its children had done."""
        conversation, profiles = self._taken[top.id][0], start.profile.children
        untold = [c.run_id for c in _left(top).children if c.is_recent and not c.is_collected]
        if ended := {run: False for each in untold if (run := self._ended(each, profiles))}:
            can_page = "read_subagent_result" in self._plans[top.id].prepared.config.toolbox.by_name
            conversation.add(Notice(fates.notice(ended, (), (), can_page)))
        if not start.after:
            owner.adopt(run := run_of(top.runs[-1], start.profile, conversation))
            owner.observe(run.run_id)

    def _ended(self, run_id: str, profiles: dict[str, ResolvedProfile]) -> Run | None:
        record = self._by_run.get(run_id)
        if record and (profile := profiles.get(record.subagent)):
            for each in record.as_lost().runs:
                if each.run_id == run_id and not each.in_flight:
                    return run_of(each, profile, self._shared.load(record)[0])
        return None

    def _open_session(self, scope: Owner, record: ConversationRecord, key: str) -> SessionActor:
        (conversation, held), (start, prepared) = self._taken[record.id], self._plans[record.id]
        left, start = _left(record), attrs.evolve(start, output=None, resuming=False)
        session = SessionActor.open(scope, start, key, conversation)
        self._shared.opened(session, record).lacks_deps = start.deps is None
        revision, turns = record.runs[-1].revision if record.runs else -1, session.turns
        if record.in_flight:
            session.go_on_from(revision, (), is_due=False)
            job = self._open_run(turns, record, is_top=True)
            assert job.recovered
            session.begin_children, job.recovered.begin_children = (
                job.recovered.begin_children,
                None,
            )
            return session
        session.go_on_from(revision, left.letters, is_due=left.is_due)
        above = attrs.evolve(turns.inheritance, ceiling=prepared.ceiling, conversation_id=held.id)
        if left.spending:
            account = turns.new_account(session.hooks.run_id, start.profile, prepared.config)
            _carry_over(account, left.spending, is_top=True)
            above = attrs.evolve(above, account=account)
        above = above if start.deps is None else attrs.evolve(above, deps=start.deps)
        session.begin_children = self._open_children(turns.owner_of_children(above), record)
        if left.stop:
            session.report_children()
        return session

    def _open_run(self, owner: Owner, record: ConversationRecord, *, is_top: bool) -> RunJob:
        (conversation, held), (start, prepared) = self._taken[record.id], self._plans[record.id]
        left, lost = _left(record), record.runs[-1]
        tools = prepared.config.toolbox.by_name
        calls = [c for c in record.open_calls() if c.id in left.going_on and c.name in tools]
        entries = (*record.entries, *record.closing_results(but_for={c.id for c in calls}))
        # A resume is a new run, after the one that was lost. Otherwise that one itself goes on.
        runs = record.runs
        if start.after:
            ended = attrs.evolve(record.as_lost().runs[-1], entries_after=len(entries))
            runs = (*runs[:-1], ended)
        held.reset(
            conversation, attrs.evolve(record, entries=entries, runs=runs, serial=held.serial)
        )
        conversation.reopen(calls)
        conversation.scratch, conversation.last_ending = None, None
        conversation.last_run = new_run_id() if start.after else lost.run_id
        is_told = any(isinstance(each, Notice) and each.text == _RESTARTED for each in entries[-1:])
        if len(entries) > lost.entries_before and not is_told:
            conversation.add(Notice(_RESTARTED))

        job = owner.new_job(start, prepared, conversation.last_run, conversation)
        job.run.began_at = job.context.began_at = lost.entries_before
        job.task.revision, job.task.banked = lost.revision + 1, left.seconds_left
        job.context.wrap_up_asked = left.is_wrapping_up
        _carry_over(job.context.account, left.spending, is_top=is_top)
        task = record.unsent_task
        first = [each for each in left.letters if task and each.id == task.id]
        owner.open_job(job, start, first)
        for letter in [*left.letters, *([start.task] if start.task else [])]:
            if letter not in first:
                job.task.mailbox.put(letter, counted=letter is not start.task)
        if start.task:
            conversation.add_task(start.task)
        held.deferred = {each.id: Deferred(each, job.task.revision) for each in left.deferrals}
        job.recovered = recovered = Recovered({call: [] for call in calls})
        if start.profile.children:
            job.children = children = owner.owner_below(job)
            recovered.begin_children = self._open_children(children, record)
            _match_up(job, recovered, children, left)
        return job

    def _open_children(
        self, owner: Owner, parent: ConversationRecord
    ) -> Callable[[trio.Nursery], None]:
        jobs, children = [], _left(parent).children
        self._taken[parent.id][1].origins = {c.run_id: c.origin for c in children if c.origin}
        for child in children:
            record = self._by_run.get(child.run_id)
            if record and record.id in self._plans and record.runs[-1].run_id == child.run_id:
                jobs.append(job := self._open_run(owner, record, is_top=False))
                run = job.run
            elif ended := self._ended(child.run_id, owner.profiles):
                owner.adopt(run := ended)
            else:
                continue
            if child.is_recent:
                owner.started[run] = child.is_collected
            if child.is_observed:
                owner.observe(child.run_id)

        def begin(nursery: trio.Nursery) -> None:
            owner.nursery = nursery
            for each in jobs:
                each.start(nursery)

        return begin


def _match_up(job: RunJob, recovered: Recovered, owner: Owner, left: Unfinished) -> None:
    """Give each call that goes on its children, and tell the model of any others."""
    calls, conversation = {call.id: call for call in recovered.calls}, job.run.conversation
    untold: list[Run] = []
    for child in left.children:
        if not ((run := owner.runs.get(child.run_id)) and (origin := child.origin)):
            continue
        if call := calls.get(origin.call_id):
            recovered.calls[call].append((origin.key, run))
            continue
        if job.run.profile.profile.workflow == "dynamic":
            conversation.kept(Salvage, Salvage).enter(origin.key, run)
        if child.is_recent and not child.is_collected:
            untold.append(run)
    if untold:
        ended = {run: False for run in untold if run.outcome}
        running = [run for run in untold if not run.outcome]
        can_page = "read_subagent_result" in job.toolbox.by_name
        conversation.add(Notice(fates.notice(ended, running, (), can_page)))
        for run in ended:
            owner.collect(run.run_id)


def _carry_over(account: Account, spending: Spending | None, *, is_top: bool) -> None:
    if spending:
        own, subtree = spending.own.as_usage(), spending.subtree.as_usage()
        account.carry_over(own, subtree, spending.starts, is_top=is_top)


def _left(record: ConversationRecord) -> Unfinished:
    if record.unfinished is None:
        raise SubagentError(f"{record.id} was stored without what it needs to be recovered.")
    return record.unfinished
