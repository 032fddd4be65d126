"""The ceiling on Claude Code's own tools: a sandbox for the shell, and path checks for the rest."""

import os
import shutil
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

import attrs
import trio

from kedi_actors.errors import ProfileError
from kedi_adapters import credentials

SHELL = "Bash"
READERS = ("Read", "Glob", "Grep")
WRITERS = ("Write", "Edit")
BUILTIN_TOOLS = (SHELL, *READERS, *WRITERS)

_PACKAGES = {"bwrap": "bubblewrap", "socat": "socat"}
_READ_ONLY = ("--ro-bind", "/", "/", "--dev", "/dev", "--bind", "/proc", "/proc")

_users = Counter[Path]()
_counting = threading.Lock()


async def check_sandbox(profile: str) -> None:
    if sys.platform != "linux":  # macOS has its own.
        return
    if missing := " ".join(name for tool, name in _PACKAGES.items() if not shutil.which(tool)):
        problem = f"isn't installed. On Debian or Ubuntu, run `sudo apt-get install {missing}`"
    else:
        inner = ["bwrap", "--ro-bind", "/", "/", "--unshare-all", "--proc", "/proc", "/bin/true"]
        trial = ["bwrap", *_READ_ONLY, *inner]
        ended = await trio.run_process(trial, stdin=DEVNULL, capture_stderr=True, check=False)
        if not ended.returncode:
            return
        said = ended.stderr.decode(errors="replace").strip()
        problem = f"can't start ({said}). Allow bubblewrap to create nested user namespaces"
    raise ProfileError(
        f"The sandbox for the shell of profile {profile!r} {problem}. To go without a shell, "
        f"leave {SHELL} out of the setting builtin_tools."
    )


@attrs.frozen
class Confinement:
    cwd: Path
    read_only: bool
    config: Path
    """Claude Code's own folder, where it puts an output that is too long to show."""

    def risk(self, tool: str) -> str:
        if tool == SHELL:  # Even where it can't write, it can read outside the cwd.
            return "sensitive" if self.read_only else "mutating"
        return "mutating" if tool in WRITERS else "read_only"

    def objection(self, tool: str, arguments: Mapping[str, Any]) -> str | None:
        """Why a call may not run, whatever an approval says."""
        if tool == SHELL:
            return None
        if tool in WRITERS and self.read_only:
            return "this run is read-only."
        paths = [str(arguments[key]) for key in ("file_path", "path") if arguments.get(key)]
        if tool == "Glob":
            pattern = str(arguments.get("pattern"))
            if ".." in pattern:
                return "a pattern may not hold '..'."
            paths.append(str(Path(*paths[-1:], pattern.strip())))
        roots = [self.cwd] if tool in WRITERS else [self.cwd, self.config / "projects"]
        for path in paths:
            # Claude Code trims a path, expands `~` and drops `..` before it follows any link.
            plain = path == path.strip().strip("\ufeff") and "\0" not in path and path[0] != "~"
            readings = (self.cwd / path, os.path.normpath(self.cwd / path))
            if not plain or not all(_is_inside(reading, roots) for reading in readings):
                return f"{path!r} is not a plain path inside {str(self.cwd)!r}."
        return None

    def search_path(self) -> str:
        """Claude Code runs these programs unconfined, so the run mustn't be able to add one."""
        folders = filter(os.path.isabs, os.get_exec_path())
        return os.pathsep.join(each for each in folders if not _is_inside(each, [self.cwd]))

    def wrapper(self) -> list[str]:
        """What to run Claude Code itself in, where it has a shell.

        On Linux its sandbox makes mount points in the cwd and in any repository around it, even
        for a run that may not write there.
        """
        if sys.platform != "linux":
            return []
        writable = [self.config.parent, *([] if self.read_only else [self.cwd])]
        binds = [word for folder in writable for word in ("--bind", str(folder), str(folder))]
        return [shutil.which("bwrap", path=self.search_path()) or "bwrap", *_READ_ONLY, *binds]

    def sandbox(self) -> dict[str, Any]:
        # Besides the cwd, Claude Code opens a shared folder and the repository of a worktree.
        others = [Path("/tmp/claude"), *self._repository()]
        closed = [self.config, *(path for path in others if not self.cwd.is_relative_to(path))]
        closed += [self.cwd] if self.read_only else []
        return {
            "enabled": True,
            "failIfUnavailable": True,
            "allowUnsandboxedCommands": False,
            "autoAllowBashIfSandboxed": False,
            "network": {"allowedDomains": [], "strictAllowlist": True},
            "filesystem": {
                "denyWrite": list(map(str, closed)),
                "denyRead": list(map(str, credentials.hidden_from(self.cwd))),
            },
            "credentials": {"envVars": [{"name": "ANTHROPIC_API_KEY", "mode": "deny"}]},
        }

    def _repository(self) -> list[Path]:
        for folder in (self.cwd, *self.cwd.parents):
            with suppress(OSError, ValueError):
                if (pointer := folder / ".git").is_file():
                    line = os.fsdecode(pointer.read_bytes()).removeprefix("gitdir:").strip()
                    own = (folder / line).resolve()
                    return [own, own.parent.parent] if own.parent.name == "worktrees" else [own]
        return []

    @contextmanager
    def tidied(self) -> Iterator[None]:
        """The sandbox makes an empty folder in the cwd. The last run there removes it."""
        with _counting:
            _users[self.cwd] += 1
        try:
            yield
        finally:
            with _counting, suppress(OSError):
                _users[self.cwd] -= 1
                if not _users[self.cwd]:
                    del _users[self.cwd]
                    if _is_inside(staging := self.cwd / ".claude/.cc-writes", [self.cwd]):
                        staging.rmdir()
                        staging.parent.rmdir()


def _is_inside(path: Path | str, roots: list[Path]) -> bool:
    return any(map(Path(os.path.realpath(path)).is_relative_to, roots))
