"""The ceiling, as a Codex permission profile."""

import sys
from pathlib import Path
from typing import Any

import trio

from kedi_actors.errors import ProfileError
from kedi_actors.processes.peer import open_peer
from kedi_adapters import credentials
from kedi_adapters.codex.home import PACKAGE, Home, command
from kedi_adapters.codex.rpc import ANSWER_SECONDS


def permissions(level: str | None, cwd: Path, home: Home) -> dict[str, Any]:
    """No level writes outside `cwd`. All that the widest adds is the network."""
    files = {":root": "read"}
    if level != "read-only":
        files[str(cwd)] = "write"
        # Codex runs what these hold outside the sandbox.
        for folder in (home.path, PACKAGE, Path(__file__).parent, Path(sys.base_prefix)):
            if folder.resolve().is_relative_to(cwd):
                files[str(folder.resolve())] = "read"
    files |= dict.fromkeys(map(str, credentials.hidden_from(cwd)), "deny")
    return {"filesystem": files, "network": {"enabled": level == "danger-full-access"}}


async def check(profile: str) -> None:
    """Run one command in the sandbox. Left to itself, Codex would only tell the model."""
    with Home.scratch() as home:
        trial = command("sandbox", "--", "/bin/sh", "-c", "echo ready")
        async with open_peer(trial, cwd=home.path, env=home.env) as peer:
            with trio.move_on_after(ANSWER_SECONDS):
                if b"ready" in [line async for line in peer.lines]:
                    return
    raise ProfileError(
        f"Profile {profile!r} can't start, because Codex's sandbox doesn't work here. On Linux, "
        "install bubblewrap (such as with: apt install bubblewrap) and allow it to create user "
        f"namespaces. {peer.last_words()}"
    )
