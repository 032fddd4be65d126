"""Takes the steps of a checked program, one after another, and a group's side by side."""

from collections.abc import Callable

import anyio
import attrs

from kedi_actors.errors import CapabilityError, ProfileError, SubagentError
from kedi_actors.lang.invocation import Invocation
from kedi_actors.lang.messages import Messages
from kedi_actors.lang.steps import Ask, Assign, Await, Group, Return, Send, Show, Start, Step
from kedi_actors.lang.values import Values
from kedi_actors.policy.limits import MAX_MESSAGE_BYTES
from kedi_actors.runtime.handle import SubagentTask

_REMEDIES = {
    "task_finished": "The task had already ended. Send earlier, or start another task.",
    "not_authorized": "The run that this program is part of has been stopped.",
    "unsupported": "The task's adapter takes no live input. Use another adapter.",
    "busy": "An earlier interrupt is still stopping the task. Merge the two, or use '> send'.",
    "queue_full": "The task has too much unread input. Send less.",
    "input_too_large": f"A message may be up to {MAX_MESSAGE_BYTES:,} bytes. Shorten it.",
}


@attrs.define
class Interpreter:
    _invocation: Invocation
    _values: Values
    _show: Callable[[str], object]
    _messages: Messages
    _on_task: Callable[[str, SubagentTask], object]
    _jobs: dict[str, SubagentTask] = attrs.Factory(dict)

    async def run(self, steps: list[Step]) -> object:
        value = None
        for step in steps:
            try:
                value = await self._take(step)
            except (ProfileError, CapabilityError) as error:
                raise step.at.refusal(error) from error
            except SubagentError as error:
                if not isinstance(step, Group):  # The step inside it has already said where.
                    error.add_note(f"The program was at {step.at.place}.")
                raise
        return value

    async def _side_by_side(self, branches: list[list[Step]]) -> None:
        """Raise the first failure. That ends the program, whose scope then cancels every task."""
        failures: list[Exception] = []

        async def run(interpreter: Interpreter, steps: list[Step]) -> None:
            try:
                await interpreter.run(steps)
            except Exception as error:
                failures.append(error)
                group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            for steps in branches:
                invocation, values = self._invocation.branch(), self._values.branch()
                own = attrs.evolve(self, invocation=invocation, values=values, jobs={**self._jobs})
                group.start_soon(run, own, steps)
        if failures:
            raise failures[0]

    async def _take(self, step: Step) -> object:
        invocation, values = self._invocation, self._values
        match step:
            case Assign(name=name, text=text):
                values.variables[name.text] = values.value(text)
            case Ask(name=target, text=text, output=output):
                result = await self._messages.during(invocation.ask, values.text(text), output)
                if target:
                    values.variables[target.text] = result.output
                elif output:
                    values.variables.update(vars(result.output))
            case Start(task=task, profile=profile, text=text, output=output):
                job = await invocation.start(profile.text, values.text(text), output)
                self._jobs[task.text] = job
                self._messages.tasks[job.run_id] = task.text
                self._on_task(task.text, job)
            case Send(task=task, text=text, interrupt=interrupt):
                job = self._jobs[task.text]
                if reason := await invocation.send(job, values.text(text), interrupt):
                    raise step.at.error(
                        f"The {'interrupt' if interrupt else 'message'} to {task.text!r} was "
                        f"rejected: {reason}.",
                        _REMEDIES[reason],
                    )
            case Await(name=target, task=task):
                result = await self._messages.during(invocation.wait, self._jobs[task.text])
                if target:
                    values.variables[target.text] = result
            case Group(branches=branches):
                await self._side_by_side(branches)
            case Show(text=text):
                self._show(values.text(text))
            case Return(text=text):
                return values.value(text)
        return None
