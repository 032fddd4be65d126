"""The ceiling on Claude Code's own tools: their risks, and path checks for the file tools."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from kedi_actors.adapter import Risk
from kedi_adapters import git
from kedi_adapters.workspace import Workspace

SHELL = "Bash"
READERS = ("Read", "Glob", "Grep")
WRITERS = ("Write", "Edit")
BUILTIN_TOOLS = (SHELL, *READERS, *WRITERS)


@attrs.frozen
class Confinement:
    workspace: Workspace

    @property
    def read_only(self) -> bool:
        return self.workspace.right(self.workspace.cwd) != "write"

    @property
    def config(self) -> Path:
        """Claude Code's own folder, where it puts an output that is too long to show."""
        return self.workspace.scratch / "config"

    def risk(self, tool: str) -> Risk:
        if tool == SHELL:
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
        cwd = self.workspace.cwd
        verb, may = ("write", self._may_write) if tool in WRITERS else ("read", self._may_read)
        for path in paths or ["."]:
            # Claude Code trims a path, expands `~` and drops `..` before it follows any link.
            plain = path == path.strip().strip("\ufeff") and "\0" not in path and path[0] != "~"
            readings = (cwd / path, os.path.normpath(cwd / path))
            if not plain or not all(may(Path(os.path.realpath(each))) for each in readings):
                return f"{path!r} is not a plain path that this run may {verb}. It works in {cwd}."
        return None

    def _may_read(self, path: Path) -> bool:
        if path == path.parent or path.is_relative_to("/proc"):
            return False  # These tools run outside the sandbox, where it shows our keys.
        return self.workspace.right(path) != "deny"

    def _may_write(self, path: Path) -> bool:
        cwd = self.workspace.cwd
        in_project = path.is_relative_to(cwd) and ".git" not in path.relative_to(cwd).parts
        return in_project and self.workspace.right(path) == "write"

    def permissions(self) -> dict[str, list[str]]:
        """What `Grep` and `Glob` skip when they search a folder that they may read."""
        return {"deny": [f"Read(/{git.as_pattern(path)})" for path in self.workspace.paths("deny")]}
