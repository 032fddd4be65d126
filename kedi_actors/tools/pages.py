"""Long results as a model sees them: whole if they are small, or else page by page."""

from typing import Annotated, Any

from pydantic import Field

from kedi_actors import text
from kedi_actors.errors import SubagentError
from kedi_actors.result import SubagentResult
from kedi_actors.tools.call import Call, Child
from kedi_actors.transcript.rendering import digest

PAGE_BYTES = 32 * 1024
SUMMARY_BYTES = 1024


def view(result: SubagentResult) -> dict[str, Any]:
    header: dict[str, Any] = {
        "run_id": result.run_id,
        "subagent": result.subagent,
        "status": "completed",
    }
    header |= {"wrapped_up": True} if result.wrapped_up else {}
    whole = header | {"task_summary": result.task_summary, "final_result": result.final_result}
    if _size(whole) <= PAGE_BYTES:
        return whole
    return _page(
        result,
        0,
        header
        | {
            "task_summary": text.shorten(result.task_summary, SUMMARY_BYTES),
            "final_result": None,
            "truncated": True,
            "note": "This result was cut. Get the rest with read_subagent_result(next_offset).",
        },
    )


def page(child: Child, offset: int) -> dict[str, Any]:
    """Of its result, or if it has none, of all that it said and did."""
    header = {"run_id": child.run_id, "subagent": child.subagent}
    if isinstance(child.outcome, SubagentResult):
        return _page(child.outcome, offset, header)
    return _slice(str(child.own_transcript), offset, header | {"status": child.status})


async def read_tool_result(
    call: Call, call_id: str, offset: Annotated[int, Field(ge=0)] = 0
) -> dict[str, Any]:
    """Read a page of a tool's result that was cut."""
    for result in call.context.conversation.transcript.results:
        if call_id in (result.call_id, digest(result.call_id)):
            return _slice(result.text, offset, {"call_id": call_id})
    raise SubagentError(f"No call has the id {call_id!r}. Use the one in the note of the cut.")


def workflow_view(value: object, extras: dict[str, Any]) -> dict[str, Any]:
    """A workflow's final value. Its model pages with code, from the salvaged results."""
    whole = {"result": value} | extras
    if _size(whole) <= PAGE_BYTES:
        return whole
    note = (
        "This result was cut. Run the same calls again, which is free, and return a smaller part "
        "of their results."
    )
    document = value if isinstance(value, str) else text.json_line(value)
    return _slice(document, 0, extras | {"truncated": True, "note": note})


def _page(result: SubagentResult, offset: int, header: dict[str, Any]) -> dict[str, Any]:
    document = result.task_summary
    if result.final_result is not None:
        document = text.json_line({"task_summary": document, "final_result": result.final_result})
    return _slice(document, offset, header)


def _slice(document: str, offset: int, header: dict[str, Any]) -> dict[str, Any]:
    length = PAGE_BYTES
    while True:
        chunk = document[offset : offset + length]
        end = offset + len(chunk)
        fields = header | {
            "offset": offset,
            "next_offset": end if end < len(document) else None,
            "total_chars": len(document),
            "text": chunk,
        }
        size = _size(fields)
        if size <= PAGE_BYTES:
            return fields
        length = len(chunk) * PAGE_BYTES // size - 1  # A character may take up to six bytes.


def _size(fields: dict[str, Any]) -> int:
    return text.size(text.json_line(fields))
