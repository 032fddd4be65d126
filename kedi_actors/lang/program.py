"""A program: a runtime made from .kedi text, which can also run that text's steps."""

import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from kedi_actors.errors import BudgetExceeded, ProfileError, ProgramError
from kedi_actors.lang.checker import check
from kedi_actors.lang.interpreter import Interpreter
from kedi_actors.lang.invocation import Invocation
from kedi_actors.lang.messages import Messages, TaskMessage
from kedi_actors.lang.names import normal
from kedi_actors.lang.parser import parse
from kedi_actors.lang.roster import Roster
from kedi_actors.lang.source import read_file
from kedi_actors.lang.steps import Ask, Start, walk
from kedi_actors.lang.values import Values, from_host
from kedi_actors.policy.approval import Approval
from kedi_actors.policy.ceiling import Ceiling
from kedi_actors.policy.graph import suggest
from kedi_actors.runtime.handle import SubagentTask
from kedi_actors.runtime.runtime import KediRuntime
from kedi_actors.text import harmless


class Program(KediRuntime):
    """A runtime for the profiles of a .kedi file. Make one with `compile_program`."""

    def __init__(
        self,
        source: str,
        file: str,
        runtime_globals: Mapping[str, object] | None,
        override: object,
        show: Callable[[str], object] | None,
        runtime_options: Mapping[str, Any],
        on_message: Callable[[TaskMessage], object] | None = None,
        on_task: Callable[[str, SubagentTask], object] | None = None,
    ) -> None:
        if not isinstance(runtime_globals, Mapping | None):
            raise ProgramError("runtime_globals must be a dict. Write {'name': tool, ...}.")
        host = runtime_globals or {}
        script = parse(source, file, host)
        self._roster = roster = Roster(script, host, override)
        budget: Any = roster.narrowed(runtime_options.get("run_budget"))
        with roster.locating():
            super().__init__(roster.profiles.values(), **{**runtime_options, "run_budget": budget})
        self._override = override
        self._key: str | None = None
        self._steps, self._show = script.steps, show or _print
        self._on_message = on_message or (lambda message: self._show(str(message)))
        self._on_task = on_task or (lambda name, task: None)
        outputs = {
            name: each.profile.output_type or each.backend.output_type
            for name, each in self._profiles.items()
        }
        self._reads = check(script, roster, host, outputs)
        self._globals = {
            name: from_host(host[name], name, at)
            for name, at in self._reads.items()
            if name in host
        }
        self._declared, self._used = roster.declared, roster.used
        self._inputs = tuple(name for name in self._reads if name not in host)

    async def run_program(self, /, **variables: object) -> Any:
        """Take the file's steps, and return the value of its `= value`, or None.

        `variables` are the names that the file reads and never sets. Each call is one invocation,
        with its own variables, `max_agents` and `run_budget`, and no task outlives it.
        """
        values = Values(self._bind(variables))
        async with self.subagents(self._roster.lead, owner=self._key) as scope:
            invocation = Invocation(scope, self._profiles)
            if self._key:
                invocation.make_resumable(self._key)
            for profile in self._needed():
                await self._connect(invocation, profile)
            messages = Messages(scope, self._on_message)
            interpreter = Interpreter(invocation, values, self._show, messages, self._on_task)
            try:
                return await interpreter.run(self._steps)
            except BudgetExceeded as error:
                if (budget := self._roster.budget) and "RunBudget" in str(error):
                    place = budget.directive.block.span.place
                    error.add_note(f"No caller can raise the limits of the '> budget:' at {place}.")
                raise

    async def _connect(self, invocation: Invocation, profile: str) -> None:
        with self._roster.locating(profile):
            try:
                await invocation.connect(profile)
            except ProfileError as error:
                if self._override is None or f"model {self._override!r}" not in str(error):
                    raise
                # The file's own model wasn't tried, so none of its lines is at fault.
                raise ProgramError(harmless(f"--model: {error}")) from error

    def _bind(self, variables: Mapping[str, object]) -> dict[str, object]:
        given = {normal(name): value for name, value in variables.items()}
        for name in given:
            if name not in self._reads:
                problem = f"The program has no input named {name!r}. {suggest(name, self._inputs)}"
                raise ProgramError(harmless(problem))
        for name in self._inputs:
            if name not in given:
                raise self._reads[name].error(
                    f"{name!r} has no value.",
                    f"Pass it in, with --var {name}=... or run_program({name}=...), or set it "
                    f"above with '[{name}] = ...'. For a plain angle bracket, write \\<.",
                )
        return self._globals | {n: from_host(v, n, self._reads[n]) for n, v in given.items()}

    def _needed(self) -> list[str]:
        """The profiles whose models the steps can reach. One that only owns tasks needs none."""
        names = [step.profile.text for step in walk(self._steps) if isinstance(step, Start)]
        if self._roster.lead and any(isinstance(step, Ask) for step in walk(self._steps)):
            names.insert(0, self._roster.lead)
        return self._roster.below(names)


def compile_program(
    source: str, *, runtime_globals: Mapping[str, object] | None = None, **runtime_options: Any
) -> Program:
    """Check the text of a .kedi file, and return it ready to run. Nothing is started.

    `runtime_globals` holds the tools, types and values that the file may name. The other options
    are those of `KediRuntime`. A mistake in the text raises `ProgramError`.
    """
    if not isinstance(source, str):
        raise ProgramError(
            f"compile_program takes the program's text, not a {type(source).__name__}. "
            "For a file, pass path.read_text(encoding='utf-8')."
        )
    return Program(source, "<program>", runtime_globals, None, None, runtime_options)


def load_program(
    path: str | os.PathLike[str],
    *,
    model: object = None,
    show: Callable[[str], object] | None = None,
    on_message: Callable[[TaskMessage], object] | None = None,
    on_task: Callable[[str, SubagentTask], object] | None = None,
    approval: Approval | None = None,
    key: str | None = None,
    runtime_globals: Mapping[str, object] | None = None,
    **runtime_options: Any,
) -> Program:
    """Compile a file. `model` overrides every profile's, and `show` gets each text unescaped.

    `on_message` gets what tasks send the program, which otherwise goes to `show`, escaped.
    `on_task` gets the name and the handle of each `> task`, before that reaches its model.
    `approval` is the policy of a top profile that has none. With a `store`, a program that has the
    `key` of an earlier one goes on from where that one stopped.
    """
    source, file = read_file(path), os.fspath(path)
    program = Program(
        source, file, runtime_globals, model, show, runtime_options, on_message, on_task
    )
    program._state.ceiling = Ceiling(default=approval)
    program._key = key
    return program


def _print(text: str) -> None:
    # An answer that has been paid for isn't lost to a terminal that lacks one of its characters.
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(harmless(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)
