"""An owner scope: Python code in the place of a parent model."""

from collections.abc import AsyncIterator, Iterable
from typing import Self

import attrs
import trio

from kedi_actors.errors import ProfileError, StateError
from kedi_actors.loop.stream import TextStream
from kedi_actors.policy.approval import DeferredApproval
from kedi_actors.runtime.handle import SubagentTask
from kedi_actors.runtime.owner import Ending, Owner, Start, task_of
from kedi_actors.runtime.profiles import ResolvedProfile
from kedi_actors.runtime.run import Run
from kedi_actors.runtime.session import Session, open_session
from kedi_actors.schemas import Output, output_for
from kedi_actors.transcript import Content, Input, Transcript


@attrs.frozen
class SubagentMessage:
    """What a child sent with `send_parent_message`."""

    message_id: str
    sender_id: str
    subagent: str
    message: str


class SubagentScope:
    """Starts tasks and owns them. None of them outlives its `async with` block."""

    def __init__(self, owner: Owner, profiles: dict[str, ResolvedProfile]) -> None:
        self._owner, self._host, self._profiles = owner, owner.host, profiles
        self._taken: set[str] = set()
        """Messages that are on their way to a reader."""

    async def start(
        self,
        profile: str,
        task: Content,
        *,
        output_type: object = None,
        final_schema: object = None,
        history: Transcript | None = None,
        deps: object = None,
        stream: bool = False,
    ) -> SubagentTask:
        """Start a task, in a fresh conversation or in a copy of `history`.

        `deps` is for `current_run().deps`, in its tools and its descendants'. `stream` allows the
        handle's `stream()`. A refused start costs no budget.
        """
        owner = self._owner
        owner.check_open()
        resolved, output = self._find(profile, task), output_for(output_type, final_schema)
        start = Start(
            resolved,
            task_of(task),
            output,
            history=history,
            deps=deps,
            stream=TextStream() if stream else None,
        )
        return SubagentTask(await self._host.call(self._start, start, undo=owner.disown), owner)

    async def session(
        self, profile: str, *, key: str | None = None, deps: object = None, stream: bool = False
    ) -> Session:
        """The session of `profile` with this key: the one that is open, a stored one or a new one.

        `deps` and `stream` are as for `start`, and count only if it isn't open already.
        """
        self._owner.check_open()
        if self._owner.profile:
            raise ProfileError("A session is a root, so open it in a scope that has no parent.")
        if key is not None and not (isinstance(key, str) and 0 < len(key) <= 1024):
            raise ProfileError(f"key must be text of 1 to 1,024 characters, not {key!r}.")
        resolved = self._find(profile, None)
        start = Start(resolved, None, deps=deps, stream=TextStream() if stream else None)
        return await self._host.call(self._open_session, start, key)

    def tasks(self) -> list[SubagentTask]:
        """This scope's tasks, oldest first, after any that were stored under its owner key."""
        self._owner.check_open()
        return [SubagentTask(run, self._owner) for run in list(self._owner.runs.values())]

    async def restore(self, run_id: str, *, output_type: object = None) -> SubagentTask:
        """Take back a stored run that has ended, to read its outcome, follow it up or resume it.

        `output_type` is what its result is rebuilt as, if not the profile's type.
        """
        self._owner.check_open()
        run = await self._host.call(self._restore, run_id, output_for(output_type, None))
        return SubagentTask(run, self._owner)

    async def attach(self, run_id: str, *, output_type: object = None) -> SubagentTask:
        """A handle on a run in the store, whichever process has it, or had it.

        This scope must have the same parent and owner as the one that started it. The run doesn't
        become this scope's, so it goes on when the scope closes.
        """
        from kedi_actors.runtime.shared.attached import attach

        self._owner.check_open()
        return await self._host.call(attach, self._owner, run_id, output_for(output_type, None))

    async def approvals(self) -> list[DeferredApproval]:
        """The deferred approvals that wait in this parent's and owner's trees, oldest first."""
        from kedi_actors.runtime.shared.approvals import waiting

        self._owner.check_open()
        return await self._host.call(waiting, self._owner)

    async def hand_over(self) -> None:
        """Stop this scope's runs and sessions here, and leave them for another process to recover.

        Calls with effects get `cleanup_timeout` to finish first. Each `wait()` raises `RunLost`.
        """
        from kedi_actors.runtime.shared.takeover import hand_over

        self._owner.check_open()
        await self._host.call(hand_over, self._owner)

    async def receive_messages(self, *, wait: bool = False) -> list[SubagentMessage]:
        """Take the messages that children have sent.

        With `wait`, block until there is one, or return `[]` once no child is live.
        """
        self._owner.check_open()
        letters: list[Input] = []
        try:
            await self._host.call(self._take, letters, wait)
        except BaseException:  # From asyncio, cancellation can land after they were taken.
            self._host.tell(self._hand_over, letters, False)
            raise
        self._host.tell(self._hand_over, letters, True)
        return [
            SubagentMessage(letter.id, letter.sender.run_id, letter.sender.subagent, letter.text)
            for letter in letters
            if letter.sender
        ]

    def as_completed(self, jobs: Iterable[SubagentTask]) -> AsyncIterator[SubagentTask]:
        """Yield these handles in the order that they end. Leaving early cancels nothing."""
        self._owner.check_open()
        if not isinstance(jobs, Iterable):
            raise ProfileError(f"as_completed takes a list of handles, not {jobs!r}.")
        jobs = list(jobs)
        for job in jobs:
            if type(job) is not SubagentTask or job._owner is not self._owner:
                raise ProfileError(f"as_completed takes this scope's own handles, not {job!r}.")
        return _Completions(self._owner, {job._run for job in jobs})

    def _find(self, profile: str, task: object) -> ResolvedProfile:
        owner = self._owner
        if isinstance(profile, str) and profile not in owner.profiles:
            if profile in self._profiles:
                raise ProfileError(
                    f"{profile!r} is not a subagent of {owner.profile!r}. Add it to that profile's "
                    "subagents, or open the scope with no parent to start it as a root."
                )
            if isinstance(task, str) and task in owner.profiles:
                raise ProfileError(f"Give the profile, {task!r}, first and its task second.")
        return owner.find_profile(profile)

    async def _start(self, start: Start) -> Run:
        await self._connect_below(start)
        return await self._owner.start_for_code(start)

    async def _open_session(self, start: Start, key: str | None) -> Session:
        await self._connect_below(start)
        if start.profile.state.database:
            from kedi_actors.runtime.shared.sessions import reach_session

            return await reach_session(self._owner, start, key)
        return await open_session(self._owner, start, key)

    async def _connect_below(self, start: Start) -> None:
        # A key missing further down is found now, and not once the models above it have been paid.
        for below in _descendants(start.profile):
            await below.connect(self._host)

    async def _restore(self, run_id: str, output: Output | None) -> Run:
        await trio.lowlevel.checkpoint()
        owner = self._owner
        if owner.stored is None:
            raise StateError(
                "There is no state file or store to restore from. Set subagent_state_path or store."
            )
        known = owner.runs.get(run_id) if isinstance(run_id, str) else None
        if known and (known.job or output is None):
            return known
        run = await owner.stored.restore(run_id, owner.place, owner.find_profile, output)
        if output or run_id not in owner.runs:
            owner.runs[run_id] = run
        return owner.runs[run_id]

    async def _take(self, letters: list[Input], wait: bool) -> None:
        await trio.lowlevel.checkpoint()
        mailbox = self._owner.mailbox
        while wait and self._owner.live and len(mailbox) == len(self._taken):
            await mailbox.news()
        letters += [letter for letter in mailbox.waiting() if letter.id not in self._taken]
        self._taken.update(letter.id for letter in letters)

    def _hand_over(self, letters: list[Input], received: bool) -> None:
        message_ids = [letter.id for letter in letters]
        self._taken.difference_update(message_ids)
        if received:
            self._owner.mailbox.confirm(message_ids)
        else:
            self._owner.mailbox.wake()


@attrs.define
class _Completions:
    """Not a generator, so there is nothing to close if the loop over it ends early."""

    _owner: Owner
    _running: set[Run]
    _ended: list[Run] = attrs.Factory(list)
    """Not yet handed out, the first to end last."""
    _next: Ending | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SubagentTask:
        self._owner.check_open()
        await self._owner.host.call(self._wait_for_an_ending)
        if not self._ended:
            raise StopAsyncIteration
        # Taken only after the last await, so a cancelled step loses no handle.
        return SubagentTask(self._ended.pop(), self._owner)

    async def _wait_for_an_ending(self) -> None:
        await trio.lowlevel.checkpoint()
        if self._next is None:
            self._next, ended = self._owner.next_ending, [r for r in self._running if r.outcome]
            self._running.difference_update(ended)
            self._ended = sorted(ended, key=lambda run: -run.ended_as)
        while self._running and not self._ended:
            if self._next.then:
                run, self._next = self._next.then
                if run in self._running:
                    self._running.remove(run)
                    self._ended.append(run)
            else:
                await self._owner.mailbox.news()


def _descendants(profile: ResolvedProfile) -> list[ResolvedProfile]:
    found = list(profile.children.values())
    for below in found:
        found += [child for child in below.children.values() if child not in found]
    return found
