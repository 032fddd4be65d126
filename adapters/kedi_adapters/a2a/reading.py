"""Reading the answer out of a remote task."""

from collections.abc import Iterable, Sequence
from typing import Any

from a2a import types
from google.protobuf.json_format import MessageToDict  # type: ignore[import-untyped]

from kedi_actors.adapter import text


def answer_of(task: types.Task, structured: bool) -> str:
    """Its artifacts, or if it has none, the agent's last message."""
    pieces = [artifact.parts for artifact in task.artifacts] or [_last_message(task)]
    data = [_data(part) for parts in pieces for part in parts if part.HasField("data")]
    if structured and data:
        if isinstance(data[-1], dict) and {"task_summary", "final_result"} <= data[-1].keys():
            return text.json_line(data[-1])
        # An agent that answers in data by design won't have read the request for an envelope.
        said = [part for parts in pieces for part in parts if not part.HasField("data")]
        summary = as_text(said or task.status.message.parts)
        return text.json_line({"task_summary": summary, "final_result": data[-1]})
    texts = [as_text(parts) for parts in pieces]
    results = [each for each in texts if '"task_summary"' in each and '"final_result"' in each]
    return results[-1] if structured and results else "\n\n".join(texts)


def as_text(parts: Iterable[types.Part]) -> str:
    # Text parts may be the chunks of one sentence. Anything else gets a line of its own.
    whole, apart = "", False
    for part in parts:
        is_text = part.HasField("text")
        whole += "\n" if whole and (apart or not is_text) else ""
        whole += part.text if is_text else _describe(part)
        apart = not is_text
    return whole


def _last_message(task: types.Task) -> Sequence[types.Part]:
    said = [message for message in task.history if message.role == types.Role.ROLE_AGENT]
    return task.status.message.parts or (said[-1].parts if said else [])


def _describe(part: types.Part) -> str:
    if part.HasField("data"):
        return text.json_line(_data(part))
    if part.HasField("url"):
        return part.url
    if part.media_type.startswith("text/"):
        return part.raw.decode("utf-8-sig", errors="replace")
    return f"[A file of {len(part.raw):,} bytes was left out: {text.json_line(part.filename)}]"


def _data(part: types.Part) -> Any:
    return _with_integers(MessageToDict(part.data))


def _with_integers(value: Any) -> Any:
    """The protocol has only floats, so 1 arrives as 1.0."""
    match value:
        case float() if value.is_integer() and abs(value) < 2**53:
            return int(value)
        case list():
            return [_with_integers(item) for item in value]
        case dict():
            return {key: _with_integers(item) for key, item in value.items()}
    return value
