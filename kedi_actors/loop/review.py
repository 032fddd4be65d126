"""A review: an application's own agent has its say on an answer, before the dialogue judges it."""

from typing import Any

import attrs

from kedi_actors.loop.context import RunContext
from kedi_actors.loop.step import RequestStep
from kedi_actors.schemas import Checked, Mismatch, Output, Runaway
from kedi_actors.transcript import Reply


def written(answer: Reply) -> str:
    """The JSON of a structured answer, or the text of any other."""
    final, calls = answer.final_text, answer.calls
    return calls[-1].arguments_json if calls else final.text if final else ""


@attrs.define(eq=False)
class Review:
    """Trio only."""

    _run: RunContext
    _step: RequestStep
    _expected: Output | None
    """What the agent was written to give."""

    @property
    def is_of_own_type(self) -> bool:
        asked, own = (each and each.envelope for each in (self._run.output, self._expected))
        return asked == own

    @property
    def repairs(self) -> int:
        return self._step.repairs

    async def read(self) -> Checked | None:
        """None for an answer that the dialogue will turn down anyway."""
        assert self._step.answer
        said, output = written(self._step.answer), self._run.output
        if not output:
            return Checked(said, None, said) if said else None
        try:
            return await output.check(said)
        except (Mismatch, Runaway):
            return None

    def accept(self, read: Checked, output: Any) -> None:
        if shape := self._run.output:
            self._step.verdict = shape.revised(read, output)
        else:
            self._step.verdict = Checked(str(output), None, output)

    def refuse(self, objection: str, repairs: int) -> None:
        self._step.verdict, self._step.most_repairs = Mismatch(objection), repairs
