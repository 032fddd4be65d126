"""An owner: whoever starts tasks and answers for them, be it a scope or a model's attempt."""

import collections
from typing import TYPE_CHECKING

import attrs
import trio

from kedi_actors import text
from kedi_actors.actors.attempt import Attempt, current_attempt
from kedi_actors.actors.confinement import confine
from kedi_actors.actors.journal import current_call
from kedi_actors.actors.mailbox import Mailbox
from kedi_actors.actors.role import Role
from kedi_actors.actors.task import Task, new_run_id
from kedi_actors.bridge.host import Host
from kedi_actors.errors import CapabilityError, ProfileError, ScopeClosed
from kedi_actors.policy.budgets import Account
from kedi_actors.policy.ceiling import Ceiling
from kedi_actors.policy.graph import suggest
from kedi_actors.port import Driver
from kedi_actors.schemas import Output
from kedi_actors.store.keys import is_below, key_below

if TYPE_CHECKING:
    from kedi_actors.actors.archive import Archive

MAX_TASK_BYTES = 4 * 1024 * 1024
RETAINED = 1000


@attrs.define(eq=False, kw_only=True)
class Owner:
    host: Host
    nursery: trio.Nursery
    attempt: Attempt | None
    """The attempt that this owner is, or is inside. Its teardown covers these tasks."""
    run_id: str | None
    profile: str | None
    """None for a scope that starts root runs."""
    roles: dict[str, Role]
    account: Account | None
    ceiling: Ceiling
    mailbox: Mailbox
    archive: "Archive | None"
    key: str | None
    """The `owner=` under which its tasks are stored."""
    fail_closed: bool
    tasks: dict[str, Task] = attrs.Factory(dict)
    live: dict[Task, None] = attrs.Factory(dict)
    closed: bool = False
    _unobserved: dict[Task, None] = attrs.Factory(dict)
    _retained: collections.deque[str] = attrs.Factory(collections.deque)

    @classmethod
    def of(cls, attempt: Attempt) -> "Owner":
        """The owner through which an attempt's model delegates."""
        if attempt.owner is None:
            task = attempt.task
            attempt.owner = cls(
                host=task.owner.host,
                nursery=attempt.nursery,
                attempt=attempt,
                run_id=task.run_id,
                profile=task.role.profile.name,
                roles=task.role.children,
                account=task.account,
                ceiling=task.ceiling,
                mailbox=task.mailbox,
                archive=task.owner.archive,
                # Any deeper, siblings of one profile would be listed each other's children.
                key=key_below(task.owner.key) if task.owner.profile else task.owner.key,
                fail_closed=task.role.profile.fail_closed,
                tasks=task.children,
            )
        return attempt.owner

    def check_open(self) -> None:
        if self.closed:
            raise ScopeClosed(
                "The scope has closed, and its handles and messages with it. "
                "Use them inside its `async with` block."
            )

    def role(self, name: str) -> Role:
        if isinstance(name, str) and name in self.roles:
            return self.roles[name]
        where = f"a subagent of {self.profile!r}" if self.profile else "a profile of this runtime"
        raise ProfileError(f"{name!r} is not {where}. {suggest(name, self.roles)}")

    async def start(
        self, role: Role, prompt: str, output: Output | None, after: Task | None = None
    ) -> Task:
        """Start a task, continuing `after` if given. Cancellation means that nothing started."""
        await trio.lowlevel.checkpoint_if_cancelled()
        self._check_may_start()
        prompt, output = _checked(prompt), output or role.output
        if output and not role.backend.capabilities.supports_structured_results:
            raise CapabilityError(
                f"The {role.backend.name} adapter of {role.profile.name!r} can't give structured "
                "results. Ask for text, or use another adapter."
            )
        ceiling = confine(self.ceiling, role.profile)
        terms = role.as_child if self.profile else role.as_root
        # Only now is it known what the run inherits, which may come from another runtime.
        budgets = self.account.budgets() if self.account else ()
        role.check_enforceable(terms.limits, budgets, ceiling.sandbox)
        driver = await role.driver(self.host)
        if self.account and self.account.has_cost_cap:
            role.check_priced()
        terms = await role.furnished(terms, self.host, ceiling.cwd)
        role.check_tool_count(len(terms.tools.specs) + bool(output))  # One gives the result.
        children = {} if self.profile else await self.stored_under(role.profile.name, role.children)
        conversation = after.conversation if after else None
        if conversation:
            conversation.load(role.backend.load_state)
        task = Task(new_run_id(), self, role, terms, ceiling, output, conversation)
        task.children = children
        self._launch(task, driver, prompt, after)
        await trio.lowlevel.cancel_shielded_checkpoint()
        return task

    async def stored_under(self, parent: str | None, roles: dict[str, Role]) -> dict[str, Task]:
        """What earlier scopes with this key have left for `parent`."""
        if self.archive is None or self.key is None or is_below(self.key) or not roles:
            return {}
        return await self.archive.owned_by(self, parent, roles)

    def _check_may_start(self) -> None:
        self.check_open()
        if current_call.get(None) and not current_attempt.get():
            raise CapabilityError(
                "A tool in a worker can't start runs, as its task's budgets and approvals wouldn't "
                "bind them. Give the profile subagents instead."
            )
        for attempt in (self.attempt, current_attempt.get()):
            if attempt:
                attempt.fence.check()

    @trio.lowlevel.enable_ki_protection
    def _launch(self, task: Task, driver: Driver, prompt: str, after: Task | None) -> None:
        self._check_may_start()
        if after:
            after.conversation.check_continuable(after.run_id, is_child=self.profile is not None)
        if self.account:
            self.account.reserve_start(task.role.profile.name)
        self.tasks[task.run_id] = task
        self.live[task] = self._unobserved[task] = None
        if self.attempt:
            self.attempt.children[task] = None
        task.launch(driver, prompt)
        if self.archive:
            self.archive.note(task)

    def child_ended(self, task: Task) -> None:
        del self.live[task]
        if self.archive:
            self.archive.note(task)
        if not self.fail_closed:
            self.observe(task)
        self.mailbox.ring()
        if self.attempt:
            del self.attempt.children[task]
            self.attempt.check_joined()

    def observe(self, task: Task) -> None:
        """A wait has handed over the outcome of `task`, which may now expire."""
        if task in self._unobserved:
            del self._unobserved[task]
            self._retained.append(task.run_id)
            if len(self._retained) > RETAINED:
                del self.tasks[self._retained.popleft()]

    def disown(self, task: Task) -> None:
        """Whoever started `task` was cancelled before they got its handle."""
        task.cancel("the call that started it was cancelled")
        self.observe(task)

    def unobserved(self) -> str:
        """The tasks that still have to be waited for, listed for an error. Empty if none."""
        names = [str(task) for task in self._unobserved if self.fail_closed]
        return ", ".join(names if len(names) <= 100 else [*names[:100], "and more"])


def _checked(prompt: str) -> str:
    if not isinstance(prompt, str) or not prompt.strip():
        raise ProfileError(f"A task must be text that isn't blank, not {prompt!r}.")
    prompt = text.clean(prompt)
    if (size := text.size(prompt)) > MAX_TASK_BYTES:
        raise ProfileError(
            f"A task may be up to {MAX_TASK_BYTES:,} bytes, and this one is {size:,}. "
            "Give the child a tool that reads the material instead."
        )
    return prompt
