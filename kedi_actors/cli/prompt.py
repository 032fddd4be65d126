"""Putting a question to the person at the terminal. It runs on the printer's thread.

Only a line typed after a question has appeared can answer it.
"""

import functools
import sys
from collections.abc import Callable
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
WITHDRAWN = "Withdrawn: that call was redirected or cancelled, and won't run."


@attrs.define(eq=False)
class Question:
    request: ApprovalRequest
    answer: Answer = "deny"
    answered: Signal = attrs.Factory(Signal)
    withdrawn: bool = False
    """Set from Trio, once the call no longer waits."""


class _Withdrawn(Exception):
    pass


class _SetAside(Exception):
    pass


class Prompt:
    def __init__(self) -> None:
        self.ways_out: dict[str, Callable[[], object]] = {}
        """The keys that set a question aside, each with what else it does."""
        self.unfinished = ""
        """What was on the line when the last question was set aside or withdrawn."""
        self._unanswered: Question | None = None
        """The last one shown, for which an answer may still be on its way."""

    def ask(self, question: Question) -> bool:
        """Block until it is answered, withdrawn or set aside. Returns whether it is closed."""
        self.unfinished = ""
        if question.withdrawn:
            return True
        try:
            question.answer = self._converse(question)
        except _SetAside:
            return False
        except EOFError:
            self._unanswered = None
            _say("Denied, as the input ended.")
        except _Withdrawn:
            _say(WITHDRAWN)
        terminal.discard_input()
        question.answered.set()
        return True

    def _converse(self, question: Question) -> Answer:
        if self._unanswered not in (None, question):
            # No delay is long enough for someone still reading the last one, so this takes a line.
            self._read("Another call needs approval. Press Enter to see it. ", question)
        self._unanswered = question
        whole = False
        while True:
            options = Console(stderr=True).options
            _say(wording.question(question.request, options, whole, bool(self.ways_out)))
            while (typed := self._read("Allow? [y/a/n] ", question)) not in (*ANSWERS, "v"):
                _say("Type y, a or n, and then Enter.")
            if typed in ANSWERS:
                self._unanswered = None
                return ANSWERS[typed]
            whole = True

    def _read(self, prompt: str, question: Question) -> str:
        from kedi_actors.cli.keyboard import InputLine  # Slow to load, and most runs ask nothing.

        def abandon(why: Exception) -> None:
            self.unfinished = line.buffer.text
            line.leave(why)

        def leave_by(key: str) -> None:
            self.ways_out[key]()
            abandon(_SetAside())

        line = InputLine(prompt)
        line.bind("enter", line.leave)
        line.bind("c-d", lambda: line.leave(EOFError()))
        for key in self.ways_out:
            line.bind(key, functools.partial(leave_by, key))
        terminal.discard_input()
        line.run(lambda: abandon(_Withdrawn()) if question.withdrawn else None)
        if question.withdrawn:
            raise _Withdrawn
        return line.buffer.text.strip().lower()


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
