"""A program in a store, which can be run again without repeating its tasks.

Nothing is stored but the tasks. Each one's id is a digest of the program's key, of its place and of
what it was asked, so taking the same steps again finds it, whatever has become of it.
"""

import collections

import attrs

from kedi_actors.errors import SubagentError
from kedi_actors.policy.budgets import Account
from kedi_actors.runtime.owner import Owner, Start
from kedi_actors.runtime.run import Run
from kedi_actors.runtime.shared.recovery import recover
from kedi_actors.runtime.shared.runs import shared_runs
from kedi_actors.store.changes import dump, key_of
from kedi_actors.store.records import ConversationRecord
from kedi_actors.transcript import Input
from kedi_actors.usage import Usage


@attrs.define
class Resuming:
    """For one sequence of steps. Those of a group's branch have their own, as they race others."""

    _place: str
    _received: dict[str, collections.Counter[str]] = attrs.Factory(dict)
    """By run id, the messages that it had been given by the time the program was resumed."""
    _named: collections.Counter[str] = attrs.Factory(collections.Counter)

    def branch(self) -> "Resuming":
        return Resuming(self._next("branch"), self._received)

    def has_received(self, run_id: str, message: str) -> bool:
        """True once for each time that it had."""
        if (received := self._received.get(run_id)) and received[message] > 0:
            received[message] -= 1
            return True
        return False

    async def start(self, owner: Owner, start: Start) -> Run:
        assert start.task
        output = start.output or start.profile.output
        asked = start.profile.profile.name, start.task.text, dump(output and output.schema)
        run_id = f"run_{self._next(*asked)[:12]}"
        record = await shared_runs(owner, "Resuming").store().find(run_id)
        if record is None:
            return await owner.start_for_code(attrs.evolve(start, run_id=run_id))
        run = await _take_up(
            owner, record, attrs.evolve(start, task=None, output=output, resuming=True)
        )
        letters = (*record.entries, *(record.unfinished.letters if record.unfinished else ()))
        received = [each.text for each in letters if isinstance(each, Input) and not each.sender]
        self._received[run.run_id] = collections.Counter(received[1:])  # The first is its task.
        return run

    def _next(self, *what: str) -> str:
        self._named[key := key_of(self._place, *what)] += 1
        return key_of(key, str(self._named[key]))


async def _take_up(owner: Owner, record: ConversationRecord, start: Start) -> Run:
    if record.has_stopped:
        await recover(owner, record.id, start)
        record = record.as_lost()
    last = next((run for run in record.runs if run.result), record.runs[-1])
    if above := owner.inheritance.account:  # Being killed doesn't renew a budget.
        account = Account(record.id, record.subagent, above, None, None, None)
        for ended in (run for run in record.runs if not run.in_flight):
            account.carry_over(Usage(), ended.usage.as_usage(), 0, is_top=True)
        if last.result or last.in_flight:
            above.reserve_start(record.subagent)
    if last.in_flight:
        if not isinstance(run := await recover(owner, record.id, start), Run):
            problem = f"Another process is running {last.run_id}. Wait for it to end, or stop it."
            raise SubagentError(problem, last.run_id)
        return run
    shared = shared_runs(owner, "Resuming")
    run = await shared.restore(last.run_id, owner.place, owner.find_profile, start.output)
    if not last.result:
        return await owner.start_for_code(attrs.evolve(start, after=run))
    owner.adopt(run)
    return run
