"""An owner: whoever starts runs and answers for them, be it a scope or a task's model."""

import collections
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import attrs
import trio

from kedi_actors import text
from kedi_actors.actors.lifecycle import Tie
from kedi_actors.actors.mailbox import Mailbox, letter_of
from kedi_actors.actors.task import Task
from kedi_actors.bridge.host import Host
from kedi_actors.errors import CapabilityError, KediError, ProfileError, ScopeClosed, SubagentError
from kedi_actors.loop.attempt_view import Fence
from kedi_actors.loop.context import Connection, RunContext
from kedi_actors.loop.conversation import Conversation
from kedi_actors.loop.slots import new_age
from kedi_actors.loop.stream import TextStream
from kedi_actors.observe.hooks import Hooks
from kedi_actors.policy.budgets import Account
from kedi_actors.policy.ceiling import Ceiling
from kedi_actors.policy.graph import suggest
from kedi_actors.runtime.profiles import ResolvedProfile, RunConfig
from kedi_actors.runtime.queue import RunQueue
from kedi_actors.runtime.run import Inheritance, Place, Run, RunJob, current_caller, new_run_id
from kedi_actors.schemas import Output
from kedi_actors.tools.call import current_call
from kedi_actors.transcript import Entry, Input, Sender, Transcript
from kedi_actors.transcript.attachments import are_too_large

if TYPE_CHECKING:
    from kedi_actors.runtime.stored import StoredRuns

MAX_TASK_BYTES = 4 * 1024 * 1024
RETAINED = 1000


@attrs.frozen
class Start:
    """What is asked of a new run."""

    profile: ResolvedProfile
    task: Input | None
    """None to resume with no message, and for a session's turn."""
    output: Output | None = None
    after: Run | None = None
    """The run whose conversation it goes on with."""
    resuming: bool = False
    history: Transcript | None = None
    deps: object = None
    stream: TextStream | None = None
    tie: Tie = Tie.CALL
    queue: RunQueue | None = None
    """In place of its owner's."""
    run_id: str | None = None
    """In place of a random one."""


@attrs.define(eq=False)
class Ending:
    """A link in the chain of an owner's endings. It holds only the last, which is still empty."""

    then: "tuple[Run, Ending] | None" = None


class Prepared(NamedTuple):
    output: Output | None
    config: RunConfig
    ceiling: Ceiling
    connection: Connection


@attrs.define(eq=False, kw_only=True)
class Owner:
    host: Host
    nursery: trio.Nursery
    mailbox: Mailbox
    """Its own, to which each of its runs is given a reference."""
    inheritance: Inheritance
    profile: str | None
    """None for a scope that starts root runs."""
    profiles: dict[str, ResolvedProfile]
    fail_closed: bool
    fence: Fence | None = None
    """Of the attempt whose tool opened this scope."""
    lists: bool = False
    """Whether later scopes with its key and profile list its runs."""
    stored: "StoredRuns | None" = None
    waited_for: str | None = None
    """If it's a model, the nearest conversation above whose run has a handle."""
    runs: dict[str, Run] = attrs.Factory(dict)
    live: dict[Run, None] = attrs.Factory(dict)
    queue: RunQueue | None = None
    started: dict[Run, bool] = attrs.Factory(dict)
    """If it's a model, its runs of late, and whether it has been given each one's outcome."""
    sessions: set[Callable[[], None]] = attrs.Factory(set)
    """How to close each of those that it has opened."""
    closed: bool = False
    next_ending: Ending = attrs.Factory(Ending)
    _unobserved: dict[str, Run] = attrs.Factory(dict)
    _retained: collections.deque[str] | None = None

    @property
    def place(self) -> Place:
        return Place(self.profile, self.inheritance.key, self.lists)

    def check_open(self) -> None:
        if self.closed:
            raise ScopeClosed(
                "The scope has closed, and its handles and messages with it. "
                "Use them inside its `async with` block."
            )

    def transcript(self, conversation: Conversation) -> Transcript:
        """Without what another owner has added since taking it up."""
        if self.stored:
            return self.stored.transcript(conversation, self.inheritance.key)
        return conversation.transcript

    def find_profile(self, name: str) -> ResolvedProfile:
        if isinstance(name, str) and name in self.profiles:
            return self.profiles[name]
        where = f"a subagent of {self.profile!r}" if self.profile else "a profile of this runtime"
        raise ProfileError(f"{name!r} is not {where}. {suggest(name, self.profiles)}")

    async def delegate(
        self, subagent: str, task: str, output: Output | None, tie: Tie, after: str | None = None
    ) -> Run:
        profile, earlier = self.find_profile(subagent), self.runs[after] if after else None
        run = await self.start(Start(profile, task_of(task), output, earlier, tie=tie))
        self.started[run] = False
        return run

    async def recall(self, run_id: str) -> Run | None:
        if self.stored:
            with suppress(SubagentError, ProfileError):
                return await self.stored.restore(run_id, self.place, self.find_profile, None)
        return None

    async def start(self, start: Start) -> Run:
        """Cancellation means that nothing started. A refusal costs no budget."""
        prepared, earlier = await self.prepare(start), {}
        if self.stored and start.after:
            await self.stored.catch_up(start.after)
        if self.stored and self.profile is None:
            place = self.place._replace(parent=start.profile.profile.name)
            earlier = await self.stored.listed(place, start.profile.children)
        run = self._launch(start, prepared)
        if earlier:
            children = run.conversation.kept(Owner, dict)
            children |= earlier | children
        await trio.lowlevel.cancel_shielded_checkpoint()
        return run

    async def start_for_code(self, start: Start) -> Run:
        """With a database, a run that has a handle is there for other processes to find."""
        return await self.once_committed(await self.start(start))

    async def once_committed(self, run: Run) -> Run:
        if keeper := run.conversation.keeper:
            try:
                await keeper.commit()
            except BaseException:
                self.disown(run)
                raise
        return run

    async def prepare(self, start: Start) -> Prepared:
        await trio.lowlevel.checkpoint_if_cancelled()
        self._check_may_start()
        profile, above, name = start.profile, self.inheritance, start.profile.profile.name
        output = start.output if start.resuming else start.output or profile.output
        if (
            start.task
            and start.task.attachments
            and not profile.backend.capabilities.supports_attachments
        ):
            raise CapabilityError(
                f"The {profile.backend.name} adapter of {name!r} can't take attachments. "
                "Pass their text, or use another adapter."
            )
        if output and not profile.backend.capabilities.supports_structured_results:
            raise CapabilityError(
                f"The {profile.backend.name} adapter of {name!r} can't give structured results. "
                "Ask for text, or use another adapter."
            )
        if above.workflow and profile.profile.workflow == "dynamic":
            raise ProfileError(
                f"Profile {name!r}: Dynamic workflows can't nest, and this would run beneath "
                f'{above.workflow}. Give one of them workflow="delegate".'
            )
        ceiling = profile.ceiling_below(above.ceiling)
        config = profile.as_child if self.profile else profile.as_root
        # Only now is it known what the run inherits, which may come from another runtime.
        budgets = above.account.budgets() if above.account else ()
        profile.check_enforceable(config.limits, budgets, ceiling.sandbox)
        connection = await profile.connect(self.host)
        if above.account and above.account.has_cost_cap:
            profile.check_priced(connection)
        if profile.sources:
            config = await profile.with_sources(config, self.host, ceiling.cwd)
        profile.check_tool_count(len(config.toolbox.offer(output, profile.has_own_tools).tools))
        return Prepared(output, config, ceiling, connection)

    def _check_may_start(self) -> None:
        self.check_open()
        caller = current_caller.get()
        if current_call.get(None) and not caller:
            raise CapabilityError(
                "A tool in a worker can't start runs, as its task's budgets and approvals wouldn't "
                "bind them. Give the profile subagents instead."
            )
        for fence in (self.fence, caller.fence if caller else None):
            if fence:
                fence.check()

    @trio.lowlevel.enable_ki_protection
    def _launch(self, start: Start, prepared: Prepared) -> Run:
        self._check_may_start()
        run_id, conversation = self.place_run(start)
        if account := self.inheritance.account:
            account.reserve_start(start.profile.profile.name)
        first = conversation.begin_run(run_id, start.task, resuming=start.resuming)
        job = self.new_job(start, prepared, run_id, conversation)
        self.open_job(job, start, first)
        job.start(self.nursery)
        return job.run

    def new_job(
        self, start: Start, prepared: Prepared, run_id: str, conversation: Conversation
    ) -> RunJob:
        output, config, ceiling, connection = prepared
        resolved, above = start.profile, self.inheritance
        profile, backend, state = resolved.profile, resolved.backend, resolved.state
        if conversation.session and conversation.session[0] != connection.format:
            conversation.session = None  # That backend won't have seen what comes now.
        run = Run(run_id, resolved, conversation, output, len(conversation.entries))
        run.deps, run.stream = above.deps if start.deps is None else start.deps, start.stream
        hooks = Hooks(run_id, above.run_id, backend.name, profile.name)
        account = self.new_account(run_id, resolved, config)
        context = RunContext(
            run_id,
            connection,
            config.toolbox.offer,
            output,
            resolved.has_own_tools or bool(resolved.children) or backend.has_shell,
            conversation,
            account,
            hooks,
            new_age(above.age),
            start.stream,
            run.began_at,
        )
        job = run.job = RunJob(
            run=run,
            context=context,
            ceiling=ceiling,
            above=above,
            toolbox=config.toolbox,
            parent=self.mailbox.reference(Sender(run_id, profile.name)),
            starter=self,
            queue=start.queue or self.queue,
            used_before=account.usage if account.has_been_used else None,
        )
        timeouts = config.timeout, state.cleanup_timeout
        job.task = Task(job, hooks, above.task, *timeouts, backend.capabilities)
        run.reference = job.task.mailbox.reference()
        return job

    def open_job(self, job: RunJob, start: Start, first: list[Input]) -> None:
        """From here on it's one of its runs, though it does nothing until it's started."""
        run, context = job.run, job.context
        self.adopt(run)
        self.live[run] = run.profile.state.live[job] = None
        self.launched(job)
        if self.stored:
            self.stored.started(run, self.place, self.waited_for, start.tie)
        task = start.task.text if start.task else ""
        model = context.connection.model_name
        context.hooks.run_started(run.conversation.id, model, task, run.revision)
        job.task.open(first, start.tie)
        if on_start := run.profile.state.on_start:
            on_start(run, self)

    def adopt(self, run: Run) -> None:
        self.runs[run.run_id] = self._unobserved[run.run_id] = run

    # The owner of a session's turns does these four in its own way.

    def place_run(self, start: Start) -> tuple[str, Conversation]:
        """Its id and its conversation."""
        run_id = start.run_id or new_run_id()
        if (after := start.after) is None:
            return run_id, Conversation.of(run_id, _entries(start.history))
        if self.stored:
            self.stored.check_may_go_on(after, self.place)
        if start.resuming:
            after.conversation.check_resumable(after.run_id)
        else:
            after.conversation.check_continuable(after.run_id, is_child=self.profile is not None)
        return run_id, after.conversation

    def new_account(self, run_id: str, profile: ResolvedProfile, config: RunConfig) -> Account:
        name, starts, above = profile.profile.name, profile.profile.max_agents, self.inheritance
        return Account(run_id, name, above.account, starts, config.limits, config.budget)

    def launched(self, job: RunJob) -> None:
        pass

    def owner_below(self, job: RunJob) -> "Owner":
        """The owner through which a run's model delegates."""
        profile = job.run.profile
        return Owner(
            host=self.host,
            nursery=job.task.nursery or self.nursery,  # A recovered run has none yet.
            mailbox=job.task.mailbox,
            inheritance=job.below(),
            profile=profile.profile.name,
            profiles=profile.children,
            fail_closed=profile.profile.fail_closed,
            # Any deeper, siblings of one profile would be listed each other's children.
            lists=self.lists and self.profile is None,
            stored=self.stored,
            waited_for=self.waited_for or job.run.conversation.id,
            runs=job.run.conversation.kept(Owner, dict),
        )

    def run_ended(self, run: Run) -> None:
        del self.live[run]
        link, self.next_ending = self.next_ending, Ending()
        link.then = run, self.next_ending
        if self.stored:
            self.stored.ended(run)
        if not self.fail_closed:
            self.observe(run.run_id)
        self.mailbox.wake()

    def observe(self, run_id: str) -> None:
        """A wait has handed over that run's outcome, and it may now expire."""
        if self._unobserved.pop(run_id, None):
            self._retained = self._retained or collections.deque()
            self._retained.append(run_id)
            if len(self._retained) > RETAINED:
                self.runs.pop(self._retained.popleft(), None)

    @property
    def to_observe(self) -> Collection[str]:
        return self._unobserved.keys()

    def collect(self, run_id: str) -> None:
        self.observe(run_id)
        if (run := self.runs.get(run_id)) and run in self.started:
            self.started[run] = True

    def is_uncollected(self, run_id: str) -> bool:
        return (run := self.runs.get(run_id)) is not None and not self.started.get(run, True)

    def take_ended(self) -> dict[Run, bool]:
        """Those of `started` that have ended. The model is told of them, and owes no wait."""
        ended = {run: told for run, told in self.started.items() if run.outcome}
        for run in ended:
            del self.started[run]
            self.observe(run.run_id)
        return ended

    def late_results(self) -> dict[str, Transcript]:
        """What stragglers have returned since their runs ended, at any depth."""
        late, runs = {}, list(self.runs.values())
        for run in runs:
            conversation = run.conversation
            if isinstance(run.outcome, KediError) and conversation.last_run == run.run_id:
                runs += (conversation.scratch or {}).get(Owner, {}).values()
                if added := conversation.entries[len(run.outcome.transcript) :]:
                    late[run.run_id] = Transcript(added)
        return late

    def forget_ended(self) -> None:
        self.runs.clear()
        self._retained = None

    def close(self) -> None:
        self.closed = True
        for close in list(self.sessions):
            close()
        for run in reversed(list(self.live)):  # So that none is begun in another's place.
            run.cancel("its scope closed")

    def disown(self, run: Run) -> None:
        """Whoever started `run` was cancelled before they got its handle."""
        run.cancel("the call that started it was cancelled")
        self.observe(run.run_id)

    def unobserved(self) -> str:
        """The runs that still have to be waited for, listed for an error. Empty if none."""
        names = [run.name for run in self._unobserved.values() if self.fail_closed]
        return ", ".join(names if len(names) <= 100 else [*names[:100], "and more"])


def task_of(content: object) -> Input:
    task = letter_of(content, "task")
    if are_too_large(task.attachments):
        raise ProfileError("A task may have up to 20 attachments, of 32 MiB in all. Split it up.")
    if (size := text.size(task.text)) > MAX_TASK_BYTES:
        raise ProfileError(
            f"A task may be up to {MAX_TASK_BYTES:,} bytes, and this one is {size:,}. "
            "Give the child a tool that reads the material instead."
        )
    return task


def _entries(history: object) -> tuple[Entry, ...]:
    if history is None:
        return ()
    if isinstance(history, Transcript) and all(isinstance(each, Entry) for each in history):
        return history.entries
    raise ProfileError(
        f"history must be a Transcript of entries, not this {type(history).__name__}. Pass a "
        "handle's, result's or error's transcript, or Transcript.from_json(text)."
    )
