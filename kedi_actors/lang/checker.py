"""Follows every name through the steps, so that a mistake is found before any model is paid.

A program has no conditions, so one pass in order knows what each name holds. Its shape is a dict of
shapes for a value with fixed fields, and otherwise a type, which is `Any` if it isn't known.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, get_args, get_origin, get_type_hints

import attrs

from kedi_actors.lang.expressions import Constant, Expression, Lookup, Variable
from kedi_actors.lang.names import Name, normal
from kedi_actors.lang.parser import Script
from kedi_actors.lang.roster import Roster
from kedi_actors.lang.span import Span
from kedi_actors.lang.steps import Ask, Assign, Await, Group, Return, Send, Show, Start, Step
from kedi_actors.lang.templates import Template, lookalikes
from kedi_actors.policy.graph import suggest
from kedi_actors.policy.limits import MAX_STARTS
from kedi_actors.result import SubagentResult
from kedi_actors.usage import Usage


def check(
    script: Script, roster: Roster, host: Mapping[str, object], outputs: Mapping[str, object]
) -> dict[str, Span]:
    """Return the names that the script reads and never sets, each with its first use.

    `outputs` has each profile's result type, or None for text.
    """
    checker = _Checker(roster, outputs)
    for step, following in zip(script.steps, [*script.steps[1:], None], strict=False):
        checker.take(step)
        if isinstance(step, Return) and following:
            raise following.at.error(
                f"This never runs, as line {step.at.number} ends the program.",
                "Move it above that line.",
            )
    for name, start in checker.running.items():
        raise start.task.at.error(
            f"The task {name!r} is never awaited.", f"Add: > await [result]: {name}"
        )
    for name, at in checker.inputs.items():
        if callable(host.get(name)):
            raise at.error(
                f"{name!r} is a tool, which only a model can call.", f"Write: > use: {name}"
            )
    _check_instructions(script, {*checker.shapes, *checker.inputs, *checker.private})
    return checker.inputs


def _check_instructions(script: Script, variables: set[str]) -> None:
    """Tags such as `<answer>` are common in instructions, but a variable's name is a mistake."""
    for entry in (entry for profile in script.profiles for entry in profile.entries):
        if entry.setting.field == "instructions":
            for span in (entry.at, *(line.span for line in entry.directive.block.body)):
                for at, name in lookalikes(span):
                    if name is None or normal(name) in variables:
                        raise at.error(
                            "Instructions are fixed before the program runs, so nothing is "
                            "substituted in them.",
                            "Put the value in the prompt, or write \\< for a plain angle bracket.",
                        )


@attrs.define
class _Checker:
    _roster: Roster
    _outputs: Mapping[str, object]
    shapes: dict[str, Any] = attrs.Factory(dict)
    inputs: dict[str, Span] = attrs.Factory(dict)
    running: dict[str, Start] = attrs.Factory(dict)
    private: dict[str, Name] = attrs.Factory(dict)
    """What the branches of task groups have set, which no step outside them can read."""
    _tasks: dict[str, Start] = attrs.Factory(dict)
    _depth: int = 0
    _starts: int = 0

    def take(self, step: Step) -> None:
        shape = None if isinstance(step, Await | Group) else self._read(step.text)
        match step:
            case Assign(name=name):
                self._set(name, shape)
            case Ask(name=Name() as name):
                self._set(name, self._output_of(self._roster.lead))
            case Ask(text=text):
                for capture in text.captures:
                    self._set(capture.name, capture.type)
            case Start():
                self._start(step)
            case Send(task=task):
                self._task(task)
                if task.text not in self.running:
                    raise task.at.error(
                        f"{task.text!r} has been awaited, so this would be rejected: "
                        "task_finished.",
                        "Move it above the '> await'.",
                    )
            case Await(name=target, task=task):
                start = self._task(task)
                self.running.pop(task.text, None)
                if target:
                    self._set(
                        target, _result_shape(start.text, self._output_of(start.profile.text))
                    )
            case Group():
                self._group(step)
            case Show() | Return():
                pass

    def _group(self, group: Group) -> None:
        shapes, tasks, running = self.shapes, self._tasks, self.running
        left = dict(running)
        self._depth += 1
        for branch in group.branches:
            # Branches run in any order, so each starts from what was known before the group.
            self.shapes, self._tasks, self.running = dict(shapes), dict(tasks), dict(running)
            for step in branch:
                self.take(step)
            for name, start in self.running.items():
                if running.get(name) is not start:
                    raise start.task.at.error(
                        f"The task {name!r} is never awaited in its '> process:' block.",
                        f"Add to that block: > await [result]: {name}",
                    )
            left = {name: start for name, start in left.items() if name in self.running}
        self._depth -= 1
        self.shapes, self._tasks, self.running = shapes, tasks, left

    def _output_of(self, profile: str | None) -> Any:
        return (profile and self._outputs[profile]) or str

    def _start(self, step: Start) -> None:
        roster, child, name = self._roster, step.profile.text, step.task.text
        if child not in (declared := [profile.name for profile in roster.declared]):
            raise step.profile.error(f"No profile is named {child!r}.", suggest(child, declared))
        if roster.used is None:
            raise step.at.error(
                "A task is a child of the used profile, and this program uses none.",
                f"Add '> use: name' above, for a profile that has '> subagent: {child}'.",
            )
        parent = roster.profiles[roster.used]
        if child not in parent.subagents:
            raise step.profile.error(
                f"{child!r} is not a subagent of {parent.name!r}.",
                f"Start one that is, or add '> subagent: {child}' to that profile.",
            )
        self._starts += 1
        if self._starts > (limit := parent.max_agents or MAX_STARTS):
            raise step.at.error(
                f"This is task {self._starts}, and max_agents lets {parent.name!r} start {limit}.",
                f"Start fewer tasks, or raise max_agents, which stops at {MAX_STARTS}.",
            )
        if name in self.running:
            raise step.task.at.error(
                f"{name!r} still names the task of line {self.running[name].at.number}.",
                "Await that one first, or choose another name.",
            )
        self._tasks[name] = self.running[name] = step

    def _task(self, name: Name) -> Start:
        if name.text not in self._tasks:
            raise name.at.error(
                f"No task named {name.text!r} is started above.",
                suggest(name.text, self._tasks) if self._tasks else "Start one with '> task'.",
            )
        return self._tasks[name.text]

    def _set(self, name: Name, shape: Any) -> None:
        if name.text in self.inputs:
            raise self.inputs[name.text].error(
                f"{name.text!r} is read before line {name.at.number} sets it.",
                "Set it first. If it is meant as an input, give one of the two another name.",
            )
        self.shapes[name.text] = shape
        if self._depth:
            self.private[name.text] = name

    def _read(self, text: Template) -> Any:
        shapes = [self._shape(expression) for expression in text.expressions]
        return shapes[0] if shapes and len(text.parts) == 1 else str

    def _shape(self, expression: Expression) -> Any:
        match expression:
            case Variable(name=name) if name in self.shapes:
                return self.shapes[name]
            case Variable(at=at, name=name) if name in self._tasks:
                raise at.error(
                    f"{name!r} is a task, not a value.",
                    f"Get its result with '> await [result]: {name}', and read that.",
                )
            case Variable(at=at, name=name) if name in self.private:
                raise at.error(
                    f"{name!r} is set on line {self.private[name].at.number}, inside a task group, "
                    "and only that '> process:' block can read it.",
                    "Read it there. To use a task's result after the group, await the task again.",
                )
            case Variable(at=at, name=name):
                self.inputs.setdefault(name, at)
            case Lookup(at=at, of=of, key=key):
                shape = self._shape(of)
                self._shape(key)
                return _inside(shape, key.value, at) if isinstance(key, Constant) else Any
        return Any


def _inside(shape: Any, key: object, at: Span) -> Any:
    shape = _fields(shape) if isinstance(key, str) else shape
    if isinstance(shape, dict):
        if isinstance(key, str) and key in shape:
            return shape[key]
        captures = _fields(shape.get("output"))
        misplaced = isinstance(captures, dict) and str(key) in captures
        raise at.error(
            f"There is no field {key!r} here.",
            f"Captures are read as .output.{key}" if misplaced else suggest(key, shape),
        )
    kind = get_origin(shape) or shape
    if kind in (int, float, bool) or (kind in (str, list) and not isinstance(key, int)):
        raise at.error(f"A value of type {kind.__name__} has no {key!r}.", "Read it whole.")
    return (Any, *get_args(shape))[-1] if kind in (list, dict) else Any


def _fields(shape: Any) -> Any:
    """A record type or a class as the dict of its fields, and any other shape as it is."""
    with suppress(NameError):  # An annotation that can't be resolved from here.
        return (isinstance(shape, type) and get_type_hints(shape)) or shape
    return Any


def _result_shape(text: Template, output: Any) -> dict[str, Any]:
    captures = {capture.name.text: capture.type for capture in text.captures}
    fields = [field for field in attrs.fields(SubagentResult) if field.name != "transcript"]
    return {field.name: field.type for field in fields} | {
        "output": captures or output,
        "final_result": captures or Any,
        "usage": {field.name: field.type for field in attrs.fields(Usage)},
    }
