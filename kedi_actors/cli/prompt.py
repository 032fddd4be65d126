"""Putting a question to the person at the terminal. It runs on the printer's thread.

Only a line typed after a question has appeared can answer it.
"""

import os
import select
import sys
from collections.abc import Callable
from typing import Literal, TypeAlias

import attrs
from rich.console import Console

from kedi_actors.bridge.crossing import Signal
from kedi_actors.cli import wording
from kedi_actors.cli.printer import TICK_SECONDS
from kedi_actors.policy.approval import ApprovalRequest

if sys.platform != "win32":
    import termios

Answer: TypeAlias = Literal["once", "always", "deny"]

ANSWERS: dict[str, Answer] = {
    **dict.fromkeys(["y", "yes"], "once"),
    **dict.fromkeys(["a", "always"], "always"),
    **dict.fromkeys(["n", "no"], "deny"),
}


@attrs.define(eq=False)
class Question:
    request: ApprovalRequest
    answer: Answer = "deny"
    answered: Signal = attrs.Factory(Signal)
    withdrawn: bool = False
    """Set from Trio, once the call no longer waits."""


class _Withdrawn(Exception):
    pass


class Prompt:
    def __init__(self, pause: Callable[[], None]) -> None:
        """`pause` clears the terminal of whatever is being redrawn."""
        self._pause = pause
        self._late_answer_possible = False

    def can_ask(self) -> bool:
        if sys.platform == "win32" or not (
            sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()
        ):
            return False
        try:  # A background job that reads is suspended, and every run with it.
            return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
        except OSError:  # It isn't the controlling terminal, so there is no job control.
            return True

    def ask(self, question: Question) -> None:
        """Block until the question is answered or withdrawn."""
        if question.withdrawn:
            return
        self._pause()
        try:
            question.answer = self._converse(question)
        except EOFError:
            self._late_answer_possible = False
            _say("\nDenied, as the input ended.")
        except _Withdrawn:
            _discard_input()
            _say("\nWithdrawn: that call was redirected or cancelled, and won't run.")
        question.answered.set()

    def _converse(self, question: Question) -> Answer:
        if self._late_answer_possible:
            # No delay is long enough for someone still reading the last one, so this takes a line.
            _read("Another call needs approval. Press Enter to see it. ", question)
        self._late_answer_possible = True
        whole = False
        while True:
            _say(wording.question(question.request, Console(stderr=True).options, whole))
            while (typed := _read("Allow? [y/a/n] ", question)) not in (*ANSWERS, "v"):
                _say("Type y, a or n, and then Enter.")
            if typed in ANSWERS:
                self._late_answer_possible = False
                return ANSWERS[typed]
            whole = True


def _say(text: str, end: str = "\n") -> None:
    print(text, end=end, file=sys.stderr, flush=True)


def _discard_input() -> None:
    try:
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
    except termios.error as error:  # The terminal has gone.
        raise OSError(*error.args) from None


def _read(prompt: str, question: Question) -> str:
    _discard_input()
    _say(prompt, end="")
    while not question.withdrawn:
        if select.select([sys.stdin], [], [], TICK_SECONDS)[0] and not question.withdrawn:
            # Not through `sys.stdin`, whose buffer would keep a line for the next question.
            line = os.read(sys.stdin.fileno(), 4096)
            if not line.endswith(b"\n"):
                raise EOFError
            return line.decode(errors="replace").strip().lower()
    raise _Withdrawn
