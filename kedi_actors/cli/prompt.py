"""Putting a question to the person at the terminal. It runs on the printer's thread.

Only a line typed after a question has appeared can answer it.
"""

import sys
from typing import Literal, TypeAlias

import attrs
from rich.console import Console

from kedi_actors.bridge.crossing import Signal
from kedi_actors.cli import terminal, wording
from kedi_actors.policy.approval import ApprovalRequest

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
    def __init__(self) -> None:
        self._late_answer_possible = False

    def ask(self, question: Question) -> None:
        """Block until the question is answered or withdrawn."""
        if question.withdrawn:
            return
        try:
            question.answer = self._converse(question)
        except EOFError:
            self._late_answer_possible = False
            _say("Denied, as the input ended.")
        except _Withdrawn:
            _say("Withdrawn: that call was redirected or cancelled, and won't run.")
        terminal.discard_input()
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


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _read(prompt: str, question: Question) -> str:
    from kedi_actors.cli.keyboard import InputLine  # Slow to load, and most runs ask nothing.

    line = InputLine(prompt)
    line.bind("enter", line.leave)
    line.bind("c-d", lambda: line.leave(EOFError()))
    line.bind("c-z", line.app.suspend_to_background)
    terminal.discard_input()
    line.run(lambda: line.leave() if question.withdrawn else None)
    if question.withdrawn:
        raise _Withdrawn
    return line.buffer.text.strip().lower()
