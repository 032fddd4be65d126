"""The syntax and type check, in workers that are kept for it and never run any code.

A session's first check reads the standard library's stubs, which takes ten times as long as each
later one. So these sessions last, while every run gets a new one.
"""

import functools
import json

import attrs
import trio
from pydantic_monty import Monty, MontyCrashedError, MontyError, MontyTypingError

from kedi_sandbox import boundary
from kedi_sandbox.limits import MIB
from kedi_sandbox.threads import join_thread
from kedi_sandbox.worker import Worker

MAX_CHECKERS = 4
_CHECKS_PER_SESSION = 500
_MEMORY = 256 * MIB
# Monty has no call that only checks. Code that raises at once is checked, and then forgotten.
_STOP = "1 // 0\n"
_LINTS = ("redundant-condition", "unused-type-ignore-comment")
"""Monty reports these as errors, though the code is correct."""


@attrs.define(eq=False)
class _Checker:
    worker: Worker = attrs.Factory(Worker)
    stubs: str | None = None
    checks: int = 0


@attrs.define
class Checkers:
    _workers: Monty
    _idle: list[_Checker] = attrs.Factory(lambda: [_Checker() for _ in range(MAX_CHECKERS)])
    """Longest idle first."""
    _free: trio.Semaphore = attrs.Factory(lambda: trio.Semaphore(MAX_CHECKERS))

    async def problems(self, code: str, stubs: str) -> list[tuple[int, str]]:
        """What is wrong with `code`, as line numbers and messages."""
        async with self._free:
            checker = next((each for each in self._idle if each.stubs == stubs), self._idle[0])
            self._idle.remove(checker)
            warm = checker.stubs == stubs
            try:
                return await self._check(checker, code, stubs)
            except MontyCrashedError as error:
                if not warm or error.timed_out:
                    raise
                # It may have died while idle, as of a Ctrl-C that the application survived.
                return await self._check(checker, code, stubs)
            finally:
                self._idle.append(checker)

    def close(self) -> None:
        for checker in self._idle:
            checker.worker.close()

    async def _check(self, checker: _Checker, code: str, stubs: str) -> list[tuple[int, str]]:
        # Until this check has gone well, the session isn't fit for another.
        loaded, checker.stubs = checker.stubs, None
        if loaded != stubs or checker.checks == _CHECKS_PER_SESSION:
            await join_thread(functools.partial(self._reopen, checker, stubs))
        found = await join_thread(lambda: _feed(checker.worker, code), checker.worker.kill)
        checker.stubs = stubs
        checker.checks += 1
        return found

    def _reopen(self, checker: _Checker, stubs: str) -> None:
        checker.worker.close()
        checker.checks = 0
        session = self._workers.checkout(
            limits={"max_memory": _MEMORY},
            type_check=True,
            type_check_stubs=f"{stubs}\n{boundary.STUB}",
            type_check_format="json",
        )
        checker.worker.open(session)


def _feed(worker: Worker, code: str) -> list[tuple[int, str]]:
    try:
        worker.session.feed_run(_STOP + code)
    except MontyTypingError as error:
        report = json.loads(error.display())
        return [
            (each["location"]["row"] - 1, each["message"])
            for each in report
            # A coroutine that is "always truthy" is a forgotten await.
            if each["code"] not in _LINTS or "Coroutine" in each["message"]
        ]
    except MontyError as error:
        # What Monty's parser refuses here, it refuses again before the real run starts.
        if not isinstance(error.exception(), ZeroDivisionError | SyntaxError | NotImplementedError):
            raise
    return []
