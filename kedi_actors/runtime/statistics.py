"""A snapshot of what a runtime is doing."""

import attrs

from kedi_actors.actors.lifecycle import State, Status
from kedi_actors.actors.role import Commons
from kedi_actors.actors.task import Task
from kedi_actors.usage import Usage


@attrs.frozen
class TaskStatistics:
    run_id: str
    parent_run_id: str | None
    subagent: str
    status: Status
    revision: int
    waiting_on: str
    """For people to read, such as "model" or "tool read_file"."""
    pending_messages: int
    usage: Usage


@attrs.frozen
class Straggler:
    """Work that outlasted its teardown and hasn't ended yet."""

    run_id: str
    description: str


@attrs.frozen
class RuntimeStatistics:
    tasks: tuple[TaskStatistics, ...]
    """The live ones."""
    requests_in_flight: int
    requests_waiting: int
    stragglers: tuple[Straggler, ...]


def snapshot(commons: Commons) -> RuntimeStatistics:
    # This may be called from any thread, so each collection is copied in one step before it's read.
    tasks = list(commons.live)
    return RuntimeStatistics(
        tuple(_describe(task) for task in tasks),
        sum(task.attempt.port.in_flight for task in tasks),
        sum(task.attempt.port.queued for task in tasks),
        tuple(Straggler(work.run_id, work.label) for work in commons.stragglers),
    )


def _describe(task: Task) -> TaskStatistics:
    return TaskStatistics(
        task.run_id,
        task.owner.run_id,
        task.role.profile.name,
        task.status,
        task.revision,
        _waiting_on(task),
        len(task.mailbox),
        task.account.usage,
    )


def _waiting_on(task: Task) -> str:
    if task.state is not State.WORKING:
        return "teardown"
    if calls := list(task.attempt.calls):
        return ", ".join(dict.fromkeys(f"{c.waiting_on} {c.request.name}" for c in calls))
    return "request slot" if task.attempt.port.queued else "model"
