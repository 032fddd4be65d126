"""The ceiling, as a Codex permission profile."""

import os
import sys
from pathlib import Path
from typing import Any

import trio

from kedi_actors import ProfileError
from kedi_actors.adapter import open_peer
from kedi_adapters.codex.home import PACKAGE, Home, command
from kedi_adapters.codex.rpc import ANSWER_SECONDS
from kedi_adapters.workspace import Workspace


def programs(cwd: Path) -> list[Path]:
    """What Codex runs outside the sandbox. It runs itself inside as well."""
    hook = (Path(__file__).parent, Path(sys.base_prefix))
    return [PACKAGE, *(folder for folder in hook if folder.resolve().is_relative_to(cwd))]


def permissions(level: str | None, workspace: Workspace) -> dict[str, Any]:
    files: dict[str, Any] = {":minimal": "read"}
    files |= {str(path): {".": right} for path, right in workspace.mounts().items()}
    return {"filesystem": files, "network": {"enabled": level == "danger-full-access"}}


def environment(workspace: Workspace) -> dict[str, str]:
    """The shell's. Codex tells its model to search with the `rg` that it bundles."""
    shell = workspace.environment
    path = [shell.get("PATH", os.defpath), str(PACKAGE / "codex-path")]
    return shell | {"PATH": os.pathsep.join(path)}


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
