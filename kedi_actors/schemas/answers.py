"""Read the envelope that a model sends back."""

import json
import re
from typing import Any

from kedi_actors.schemas.mending import decoded
from kedi_actors.schemas.values import MAX_DEPTH, MAX_VALUES, flaws
from kedi_actors.schemas.verdicts import Mismatch

QUOTED = "A JSON value that matches this JSON Schema: "
"""How the description of `final_result` starts when its schema couldn't be embedded."""

_SHAPE = 'Send one JSON object: {"task_summary": "...", "final_result": ...}.'
_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def unwrap(answer: str | dict[str, Any]) -> tuple[str, str]:
    """Return the summary, and `final_result` as JSON text. Raises `Mismatch`."""
    envelope = decoded(_parse(answer)) if isinstance(answer, str) else answer
    if isinstance(envelope, list | int | float):  # It can only be the result itself.
        envelope = {"task_summary": "", "final_result": envelope}
    if not isinstance(envelope, dict):
        raise Mismatch(f"The answer isn't an object. {_SHAPE}")
    if missing := [key for key in ("task_summary", "final_result") if key not in envelope]:
        raise Mismatch(f"The answer has no {' or '.join(missing)}. {_SHAPE}")
    if not isinstance(envelope["task_summary"], str):
        raise Mismatch("task_summary: must be a string")
    for key in ("task_summary", "final_result"):
        if flaw := next(flaws(envelope[key], max_depth=MAX_DEPTH, max_values=MAX_VALUES), None):
            raise Mismatch.of([flaw], root=key)
    return envelope["task_summary"], json.dumps(envelope["final_result"])


def _parse(text: str) -> object:
    # Backticks in a bare object belong to one of its strings.
    if not text.lstrip().startswith("{") and (fenced := _FENCE.search(text)):
        text = fenced[1]
    try:
        return json.loads(text)
    except RecursionError:
        raise Mismatch(f"The answer is nested more than {MAX_DEPTH} levels deep.") from None
    except ValueError as error:
        raise Mismatch(f"The answer isn't JSON ({error}). {_SHAPE}") from None
