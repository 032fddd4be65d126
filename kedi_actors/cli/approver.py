"""The approval handler for a program whose top profile has no policy of its own."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import attrs
import trio

from kedi_actors.cli import terminal
from kedi_actors.cli.printer import Printer
from kedi_actors.cli.prompt import Question
from kedi_actors.log import logger
from kedi_actors.policy.approval import ApprovalDecision, ApprovalRequest, Risk

if TYPE_CHECKING:
    from kedi_actors.cli.stored import Stored

NOBODY = "there is no terminal to ask on. To allow such calls, run the command with --approve."


@attrs.frozen
class _Kind:
    """What "always" covers. The path counts, as two profiles' tools may share only a name."""

    path: tuple[str, ...]
    tool_name: str
    risk: Risk


class Approver:
    def __init__(self, printer: Printer, ask: Callable[[Question], None]) -> None:
        self._printer, self._put = printer, ask
        self._turn = trio.StrictFIFOLock()
        self._always: set[_Kind] = set()
        self._warned: set[_Kind] = set()
        self.stored: Stored | None = None

    async def __call__(self, request: ApprovalRequest) -> ApprovalDecision:
        kind = _Kind(request.path, request.tool_name, request.risk)
        if request.risk == "read_only" or kind in self._always:
            return ApprovalDecision.allow()
        if self.stored and (self.stored.always_defers or not terminal.is_ours()):
            return self.stored.defer(request)
        if not terminal.is_ours():
            if kind not in self._warned:  # The model is told, but it may not pass that on.
                self._warned.add(kind)
                logger.warning("%s was denied to %r: %s", kind.tool_name, kind.path[-1], NOBODY)
            return ApprovalDecision.deny(NOBODY)
        async with self._turn:
            answer = "always" if kind in self._always else await self._ask(request)
            if answer == "always":
                self._always.add(kind)
        if answer == "deny":
            return ApprovalDecision.deny("the user did not allow this call.")
        return ApprovalDecision.allow()

    async def _ask(self, request: ApprovalRequest) -> str:
        question = Question(request)
        self._printer.post(self._put, question)
        try:
            await question.answered.wait()
        finally:
            question.withdrawn = True
        return question.answer
