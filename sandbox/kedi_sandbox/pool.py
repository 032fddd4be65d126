"""The pool of worker processes, each of which runs one piece of code at a time."""

from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager

import attrs
import trio
from pydantic_monty import Monty, MontyError

from kedi_sandbox.checkers import MAX_CHECKERS, Checkers
from kedi_sandbox.diagnosis import diagnose, refusal
from kedi_sandbox.errors import CodeError
from kedi_sandbox.execution import Execution, Function, Outcome
from kedi_sandbox.interpreter import Interpreter
from kedi_sandbox.limits import Limits
from kedi_sandbox.source import Source
from kedi_sandbox.threads import join_thread

# A worker mostly waits for host functions, so the number of cores would be far too few.
MAX_WORKERS = 64
_CHECK_SECONDS = 20
_DEFAULTS = Limits()


@attrs.frozen
class Pool:
    _workers: Monty
    _checkers: Checkers
    _free: trio.Semaphore
    """Runs queue here, where they can be cancelled, and never inside Monty."""
    _limits: Limits

    @trio.lowlevel.enable_ki_protection
    async def run(self, code: str, functions: Mapping[str, Function], stubs: str) -> Outcome:
        """Check `code` against `stubs`, which declare `functions`, then run it.

        Raises `CodeError` for a fault of the code. Whatever a function raises, apart from
        `CallFailed`, ends the run unseen by the code and is raised here. However the run ends,
        the code has stopped by then and its pending calls have been cancelled and joined.
        """
        source = Source(code, self._limits.code)
        interpreter = Interpreter(source, functions.keys(), self._limits)
        async with self._free:
            try:
                if problems := await self._checkers.problems(source.text, stubs):
                    raise refusal(problems, source)
                await join_thread(lambda: interpreter.open(self._workers))
                return await Execution(interpreter, functions, self._limits).run()
            except (MontyError, CodeError) as error:
                fault = diagnose(error, source, self._limits)
                fault.printed = interpreter.printed
                raise fault from None
            finally:
                await join_thread(interpreter.worker.close)


@asynccontextmanager
@trio.lowlevel.enable_ki_protection
async def open_pool(
    limits: Limits = _DEFAULTS, max_workers: int = MAX_WORKERS
) -> AsyncIterator[Pool]:
    """Workers start on need and end with the block, which must outlast every run."""
    workers = Monty(
        min_processes=0,
        max_processes=max_workers + MAX_CHECKERS,
        request_timeout=limits.seconds + _CHECK_SECONDS,  # Nothing else bounds the type check.
    )
    checkers, exits = Checkers(workers), ExitStack()
    try:
        await join_thread(lambda: exits.enter_context(workers))
        exits.callback(checkers.close)
        yield Pool(workers, checkers, trio.Semaphore(max_workers), limits)
    finally:
        await join_thread(exits.close)
