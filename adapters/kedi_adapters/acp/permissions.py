"""Putting an agent's request for permission before the approval policies."""

import logging
import os
from pathlib import Path
from typing import Any

from kedi_actors.adapter import Risk, ToolCall, ToolResult, Turn, text

logger = logging.getLogger("kedi_actors")

READS = {"read", "search", "think"}
WRITES = {"edit", "move", "delete"}


def as_call(call_id: str, described: dict[str, Any]) -> ToolCall:
    """All that the agent has said of a call is what a handler sees as its arguments."""
    return ToolCall(call_id, described.get("name") or described.get("kind", "other"), described)


async def objection(turn: Turn, call: ToolCall, can_allow_once: bool) -> str | None:
    """Why the call is denied, if it is. A denial is recorded as its result."""
    run, described = turn.run, call.arguments
    kind = described.get("kind", "other")
    named = [*described.get("locations", ()), *described.get("content", ())]
    outside = [item["path"] for item in named if not _is_inside(item.get("path", ""), run.cwd)]
    if not can_allow_once:
        reason = "It offered no way to allow just this call."
    elif outside and kind in WRITES:
        path = text.json_line(outside[0])
        logger.warning("%s was denied a change to %s, which is outside its cwd.", run.run_id, path)
        reason = f"{path} is outside its cwd."
    else:
        # Commands, fetches, changes of mode and unknown kinds can do anything.
        risk: Risk = "read_only" if kind in READS else "mutating" if kind in WRITES else "sensitive"
        verdict = await turn.approve(call, "sensitive" if outside else risk)
        if isinstance(verdict, ToolResult):
            return verdict.text
        if verdict == described:
            return None
        logger.warning("%s was denied a call, as ACP can't pass on a handler's edit.", run.run_id)
        reason = "ACP can't pass on an edit."
    turn.report(ToolResult(call.id, f"Denied: {reason}", "failed"), call)
    return reason


def _is_inside(path: str, cwd: Path) -> bool:
    try:
        return Path(os.path.realpath(cwd / Path(path).expanduser())).is_relative_to(cwd)
    except (ValueError, RuntimeError):  # A NUL, or the home of no user.
        return False
