"""One run: the interpreter in a thread, and the calls that it makes as Trio tasks."""

import functools
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias

import attrs
import trio
from pydantic_monty import ExternalSettledResult

from kedi_sandbox import boundary
from kedi_sandbox.errors import CallFailed
from kedi_sandbox.interpreter import Finished, Interpreter, Request
from kedi_sandbox.limits import Limits
from kedi_sandbox.threads import join_thread

Function: TypeAlias = Callable[[dict[str, Any]], Awaitable[object]]
"""Takes the call's keyword arguments and returns JSON. Code can dodge the type check."""


@attrs.frozen
class Outcome:
    value: Any
    """The final expression, or None if the code ends with a statement."""
    printed: str


@attrs.define
class Execution:
    _interpreter: Interpreter
    _functions: Mapping[str, Function]
    _limits: Limits
    _answers: dict[int, ExternalSettledResult] = attrs.Factory(dict)
    _answered: trio.lowlevel.ParkingLot = attrs.Factory(trio.lowlevel.ParkingLot)
    _failure: Exception | None = None
    """The first, kept from the nursery, which would wrap it."""

    async def run(self) -> Outcome:
        async with trio.open_nursery() as nursery:
            try:
                value = await self._drive(nursery)
            except Exception as error:
                self._failure = self._failure or error
            nursery.cancel_scope.cancel()
        if self._failure:
            raise self._failure
        return Outcome(value, self._interpreter.printed)

    async def _drive(self, nursery: trio.Nursery) -> Any:
        interpreter = self._interpreter
        state = await join_thread(interpreter.start, interpreter.worker.kill)
        while not isinstance(state, Finished):
            for request in state.requests:
                # One by one, since Trio shuffles tasks that become ready together.
                await nursery.start(self._answer, request, nursery.cancel_scope, name=request.name)
            while not (ready := self._answers.keys() & state.awaited):
                await self._answered.park()
            await trio.lowlevel.checkpoint_if_cancelled()
            answers = {call_id: self._answers.pop(call_id) for call_id in sorted(ready)}
            resume = functools.partial(interpreter.resume, answers)
            state = await join_thread(resume, interpreter.worker.kill)
        return state.value

    async def _answer(
        self, request: Request, whole_run: trio.CancelScope, *, task_status: trio.TaskStatus[None]
    ) -> None:
        task_status.started()
        try:
            result = await self._functions[request.name](request.arguments)
            encoded = boundary.encode(result, self._limits.value, request.name)
            self._answers[request.id] = {"return_value": encoded}
        except CallFailed as error:
            self._answers[request.id] = {"exc_type": "RuntimeError", "message": str(error)}
        except Exception as error:
            self._failure = self._failure or error
            whole_run.cancel()
        self._answered.unpark()
