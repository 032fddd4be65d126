"""Putting an agent's request for permission before the approval policies."""

import os
from pathlib import Path
from typing import Any

from kedi_actors import text
from kedi_actors.log import logger
from kedi_actors.port import Port, ToolCall, ToolResult

READS = {"read", "search", "think"}
WRITES = {"edit", "move", "delete"}


async def objection(port: Port, call_id: str, call: dict[str, Any]) -> str | None:
    """Why the call is denied, if it is.

    `call` is all that the agent has said of it, and is what a handler sees as arguments.
    """
    kind = call.get("kind", "other")
    named = [*call.get("locations", ()), *call.get("content", ())]
    outside = [item["path"] for item in named if not _is_inside(item.get("path", ""), port.cwd)]
    if outside and kind in WRITES:
        path = text.json_line(outside[0])
        logger.warning("%s was denied a change to %s, which is outside its cwd.", port.run_id, path)
        return f"{path} is outside its cwd."
    # Commands, fetches, changes of mode and unknown kinds can do anything.
    risk = "read_only" if kind in READS else "mutating" if kind in WRITES else "sensitive"
    request = ToolCall(call_id, call.get("name") or kind, call)
    verdict = await port.begin_native(request, "sensitive" if outside else risk)
    if isinstance(verdict, ToolResult):
        return verdict.text
    if verdict != call:
        logger.warning("%s was denied a call, as ACP can't pass on a handler's edit.", port.run_id)
        reason = "Denied: ACP can't pass on an edit."
        port.end_native(ToolResult(call_id, reason, is_error=True))
        return reason
    return None


def _is_inside(path: str, cwd: Path) -> bool:
    try:
        return Path(os.path.realpath(cwd / Path(path).expanduser())).is_relative_to(cwd)
    except (ValueError, RuntimeError):  # A NUL, or the home of no user.
        return False
