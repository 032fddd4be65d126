"""An owner: whoever starts runs and answers for them, be it a scope or a task's model."""

import collections
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import attrs
import trio

from kedi_actors import text
from kedi_actors.actors.mailbox import Mailbox
from kedi_actors.actors.task import Task
from kedi_actors.bridge.host import Host
from kedi_actors.errors import CapabilityError, ProfileError, ScopeClosed
from kedi_actors.loop.attempt_view import Fence
from kedi_actors.loop.context import Connection, RunContext
from kedi_actors.loop.conversation import Conversation
from kedi_actors.loop.slots import new_age
from kedi_actors.observe.hooks import Hooks
from kedi_actors.policy.budgets import Account
from kedi_actors.policy.ceiling import Ceiling
from kedi_actors.policy.graph import suggest
from kedi_actors.runtime.profiles import ResolvedProfile, RunConfig
from kedi_actors.runtime.run import Inheritance, Place, Run, RunJob, current_caller, new_run_id
from kedi_actors.schemas import Output
from kedi_actors.tools.call import current_call
from kedi_actors.transcript import Entry, Sender, Transcript

if TYPE_CHECKING:
    from kedi_actors.runtime.stored import StoredRuns

MAX_TASK_BYTES = 4 * 1024 * 1024
RETAINED = 1000


@attrs.frozen
class Start:
    """What is asked of a new run."""

    profile: ResolvedProfile
    task: str | None
    """None only to resume with no message."""
    output: Output | None = None
    after: Run | None = None
    """The run whose conversation it goes on with."""
    resuming: bool = False
    history: Transcript | None = None
    gate: Callable[[], Awaitable[object]] | None = None
    """What it waits for before it begins."""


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
    closed: bool = False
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

    def find_profile(self, name: str) -> ResolvedProfile:
        if isinstance(name, str) and name in self.profiles:
            return self.profiles[name]
        where = f"a subagent of {self.profile!r}" if self.profile else "a profile of this runtime"
        raise ProfileError(f"{name!r} is not {where}. {suggest(name, self.profiles)}")

    async def delegate(
        self, subagent: str, task: str, output: Output | None, after: str | None
    ) -> Run:
        earlier = self.runs[after] if after else None
        return await self.start(Start(self.find_profile(subagent), task, output, earlier))

    async def start(self, start: Start) -> Run:
        """Cancellation means that nothing started. A refusal costs no budget."""
        await trio.lowlevel.checkpoint_if_cancelled()
        self._check_may_start()
        profile, above, name = start.profile, self.inheritance, start.profile.profile.name
        task = None if start.resuming and start.task is None else _checked(start.task)
        output = start.output if start.resuming else start.output or profile.output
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
        earlier = {}
        if self.stored and self.profile is None:
            earlier = await self.stored.listed(self.place._replace(parent=name), profile.children)
        run = self._launch(start, task, output, config, ceiling, connection)
        if earlier:
            children = run.conversation.kept(Owner, dict)
            children |= earlier | children
        await trio.lowlevel.cancel_shielded_checkpoint()
        return run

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
    def _launch(
        self,
        start: Start,
        task: str | None,
        output: Output | None,
        config: RunConfig,
        ceiling: Ceiling,
        connection: Connection,
    ) -> Run:
        self._check_may_start()
        resolved, above, run_id = start.profile, self.inheritance, new_run_id()
        profile, backend, state = resolved.profile, resolved.backend, resolved.state
        conversation = self._conversation(start, run_id)
        if above.account:
            above.account.reserve_start(profile.name)
        if conversation.session and conversation.session[0] != connection.format:
            conversation.session = None  # That backend won't have seen what comes now.
        run = Run(run_id, resolved, conversation, output)
        hooks = Hooks(run_id, above.run_id, backend.name, profile.name)
        context = RunContext(
            run_id,
            connection,
            config.toolbox.offer,
            output,
            resolved.has_own_tools or bool(resolved.children) or backend.has_shell,
            conversation,
            Account(
                run_id,
                profile.name,
                above.account,
                profile.max_agents,
                config.limits,
                config.budget,
            ),
            hooks,
            new_age(above.age),
        )
        job = run.job = RunJob(
            run=run,
            context=context,
            ceiling=ceiling,
            above=above,
            toolbox=config.toolbox,
            parent=self.mailbox.reference(Sender(run_id, profile.name)),
            starter=self,
            gate=start.gate,
        )
        accepts_input = backend.capabilities.supports_live_input
        job.task = Task(
            job, hooks, above.task, config.timeout, state.cleanup_timeout, accepts_input
        )
        run.reference = job.task.mailbox.reference()
        self.runs[run_id] = self._unobserved[run_id] = run
        self.live[run] = state.live[job] = None
        first = conversation.begin_run(run_id, task, resuming=start.resuming)
        run.began_at = len(conversation.entries)
        if self.stored:
            self.stored.started(run, self.place, self.waited_for)
        hooks.run_started(conversation.id, connection.model_name, task or "")
        job.task.start(self.nursery, first)
        return run

    def _conversation(self, start: Start, run_id: str) -> Conversation:
        if (after := start.after) is None:
            return Conversation.of(run_id, _entries(start.history))
        if self.stored:
            self.stored.check_may_go_on(after, self.place)
        if start.resuming:
            after.conversation.check_resumable(after.run_id)
        else:
            after.conversation.check_continuable(after.run_id, is_child=self.profile is not None)
        return after.conversation

    def owner_below(self, job: RunJob) -> "Owner":
        """The owner through which a run's model delegates."""
        assert job.task.nursery
        profile = job.run.profile
        return Owner(
            host=self.host,
            nursery=job.task.nursery,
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
                del self.runs[self._retained.popleft()]

    def observe_all(self) -> None:
        self._unobserved.clear()

    def disown(self, run: Run) -> None:
        """Whoever started `run` was cancelled before they got its handle."""
        run.cancel("the call that started it was cancelled")
        self.observe(run.run_id)

    def unobserved(self) -> str:
        """The runs that still have to be waited for, listed for an error. Empty if none."""
        names = [run.name for run in self._unobserved.values() if self.fail_closed]
        return ", ".join(names if len(names) <= 100 else [*names[:100], "and more"])


def _checked(task: object) -> str:
    if not isinstance(task, str) or not task.strip():
        raise ProfileError(f"A task must be text that isn't blank, not {task!r}.")
    task = text.clean(task)
    if (size := text.size(task)) > MAX_TASK_BYTES:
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
