"""What a completed run gave."""

from typing import Any

import attrs

from kedi_actors.transcript import Transcript
from kedi_actors.usage import Usage


@attrs.frozen
class SubagentResult:
    """What a completed run gave."""

    run_id: str
    subagent: str
    task_summary: str
    """The text of a text run, or the model's summary of a structured one."""
    final_result: Any
    """The validated result as JSON. None for a text run."""
    output: Any
    """An instance of `output_type`, the JSON for a `final_schema`, or the text of a text run."""
    usage: Usage
    wrapped_up: bool = False
    """Whether the model was told to answer with what it had, so work may be left undone."""
    transcript: Transcript = Transcript()
    """The conversation, up to the end of this run."""
