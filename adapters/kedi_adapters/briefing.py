"""What to tell an agent that takes nothing but prompts, and what to remember of it."""

from collections.abc import Sequence
from typing import Any

import attrs

from kedi_actors import text
from kedi_actors.port import Answer, Input

RECAP_BYTES = 32 * 1024


@attrs.frozen
class Memory:
    session: str | None = None
    """The agent's own name for the conversation."""
    exchanges: tuple[tuple[str, str], ...] = ()
    """Prompts and their answers, for an agent that doesn't remember them."""

    def after(self, session: str | None, inputs: Sequence[Input], answer: Answer) -> "Memory":
        asked = "\n\n".join(item.text for item in inputs)
        said = answer if isinstance(answer, str) else text.json_line(answer)
        exchange = text.shorten(asked, RECAP_BYTES), text.shorten(said, RECAP_BYTES)
        return Memory(session, (*self.exchanges, exchange))

    def opening(self, instructions: str) -> list[str]:
        """What leads the first prompt of a session that starts empty."""
        parts = [f"Your instructions:\n{instructions}\n\n"] if instructions else []
        if self.exchanges:
            lines = (text.json_line({"prompt": p, "answer": a}) for p, a in self.exchanges)
            parts.append("Our conversation so far:\n{}\n\n".format("\n".join(lines)))
        return parts

    def dump(self) -> Any:
        return {"session": self.session, "exchanges": [list(pair) for pair in self.exchanges]}

    @classmethod
    def load(cls, stored: Any) -> "Memory":
        exchanges = tuple((asked, said) for asked, said in stored["exchanges"])
        return cls(stored["session"], exchanges)


def prompt(inputs: Sequence[Input], schema: dict[str, Any] | None) -> list[str]:
    parts = [item.text for item in inputs]
    if schema is not None:
        parts.append(
            "\n\nFor this prompt, your final answer must be one JSON object and nothing else. "
            f"It must match this JSON Schema:\n{text.json_line(schema)}"
        )
    return parts
