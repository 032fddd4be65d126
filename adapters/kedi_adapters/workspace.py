"""A run's workspace: what a harness's own tools may read and write, and its shell's environment.

One table of paths says it all, and each adapter hands that table to a sandbox. The nearest rule at
or above a path decides, and a path with no rule is hidden.
"""

# Unlike `Path`, `os.path` doesn't raise on a folder that we may not enter.
# ruff: noqa: PTH110, PTH111, PTH112, PTH117

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

import attrs
import pydantic

from kedi_actors import ProfileError
from kedi_actors.adapter import Setup
from kedi_adapters import credentials, git, toolchains

Right: TypeAlias = Literal["deny", "read", "write"]

LOCALE = ("LANG", "LC_ALL", "LC_CTYPE", "TZ")
_FOR_THE_SHELL = (
    *("PATH", "VIRTUAL_ENV", "CONDA_PREFIX", *LOCALE),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"),
)
_TOOL_SETTINGS = (".agents", ".claude", ".codex", ".idea", ".mcp.json", ".vscode")
"""The user's own editors and agents run what these say."""
_INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")
_MOST_INSTRUCTION_BYTES = 256 * 1024


def _folder(written: Path) -> Path:
    path = os.path.expanduser(written)
    if not (os.path.isabs(path) and os.path.isdir(path)):
        raise ValueError(f"{path!r} is not the absolute path of a folder that exists")
    return Path(path).resolve()


class WorkspaceSettings(pydantic.BaseModel, extra="forbid"):
    """The settings that both harnesses take."""

    readable_folders: Sequence[
        Annotated[Path, pydantic.Strict(False), pydantic.AfterValidator(_folder)]
    ] = ()
    project_instructions: pydantic.StrictBool = False


def inherited(names: Iterable[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


@attrs.frozen
class Workspace:
    cwd: Path
    scratch: Path
    """The harness's own folder, of which the shell may write only `home` and `tmp`."""
    rules: dict[Path, Right] = attrs.Factory(dict)
    """By resolved path."""

    @classmethod
    async def prepare(
        cls,
        cwd: Path,
        level: str | None,
        setup: Setup,
        settings: WorkspaceSettings,
        scratch: Path,
        programs: Iterable[Path],
    ) -> "Workspace":
        """`programs` is what the harness runs outside the sandbox, which no run may change."""
        self = cls(cwd, scratch)
        self._furnish_scratch()
        added = [*settings.readable_folders, *filter(os.path.exists, setup.skill_paths)]
        self._grant(level, added, setup.private_paths, programs)
        await git.configure(scratch / "home", cwd, self.paths("deny"))
        return self

    def right(self, path: Path) -> Right:
        """For a path that is resolved."""
        return next((self.rules[p] for p in (path, *path.parents) if p in self.rules), "deny")

    def paths(self, right: Right) -> list[Path]:
        return [path for path, given in self.rules.items() if given == right]

    def mounts(self) -> dict[Path, Right]:
        """The rules for a sandbox, outermost first.

        A mount on a missing path leaves a file there, which would get in the way of a save's
        temporary file. The state file itself may be missing only until the run's first save.
        """
        fleeting = {Path(f"{path}.tmp") for path in self.paths("deny")}
        lasting = (path for path in sorted(self.rules) if path not in fleeting)
        return {path: self.rules[path] for path in lasting if os.path.exists(path.parent)}

    @property
    def environment(self) -> dict[str, str]:
        folders = {"HOME": str(self.scratch / "home"), "TMPDIR": str(self.scratch / "tmp")}
        return inherited(_FOR_THE_SHELL) | folders | {"GIT_EDITOR": "true"}

    def project_instructions(self) -> str:
        """Read here, since a harness would also look above `cwd` and follow links out of it."""
        texts: dict[str, str] = {}
        for file in (self.cwd / name for name in _INSTRUCTION_FILES):
            if not file.is_file():
                continue
            try:
                if self.right(file.resolve()) == "deny":
                    raise ValueError("it links to a file that the run may not read")
                if file.stat().st_size > _MOST_INSTRUCTION_BYTES:
                    raise ValueError(f"it is over {_MOST_INSTRUCTION_BYTES // 1024} KiB")
                texts.setdefault(file.read_text(encoding="utf-8-sig").strip(), file.name)
            except (OSError, ValueError) as error:
                raise ProfileError(
                    f"{file} can't be loaded: {error}. Make it a short UTF-8 file, or turn off the "
                    "setting project_instructions."
                ) from None
        return "".join(f"\n\n# The project's {name}\n\n{text}" for text, name in texts.items())

    def _furnish_scratch(self) -> None:
        for name in ("home", "tmp"):
            (self.scratch / name).mkdir()
        for name, toolchain in toolchains.in_home().items():
            (link := self.scratch / "home" / name).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(toolchain.resolve())

    def _grant(
        self,
        level: str | None,
        added: Sequence[Path],
        private: Collection[Path],
        programs: Iterable[Path],
    ) -> None:
        cwd, rules, home = self.cwd, self.rules, Path.home().resolve()
        work: Right = "read" if level == "read-only" else "write"
        rules[cwd] = work
        system = [Path(name).resolve() for name in toolchains.SYSTEM if os.path.exists(name)]
        tools = toolchains.find(cwd)
        everything = [Path("/")] if level == "danger-full-access" else []
        for path in sorted({*everything, *system, *tools, *added}):
            if self.right(path) == "deny":
                rules[path] = "read"
        writable, fixed = git.repository(cwd)
        fixed += [self.scratch, *(path.resolve() for path in programs)]
        theirs = [cwd / name for name in _TOOL_SETTINGS]
        theirs = [path for path in theirs if path.exists() and not path.is_symlink()]
        rules |= dict.fromkeys(writable, work) | dict.fromkeys(fixed + theirs, "read")
        rules |= {self.scratch / "home": "write", self.scratch / "tmp": "write", cwd: work}

        needed = {cwd, *added, *tools, *writable, *fixed}
        secrets = credentials.known([cwd, *added]) | self._stored_state(private)
        if cwd in secrets:
            raise ProfileError(f"{cwd} holds credentials or stored state. Choose another cwd.")
        if not everything and self.right(home) != "deny":
            secrets |= credentials.possible(home) - needed
        for place in sorted(secrets):
            for path in _around(place, needed - secrets):
                if self.right(path) != "deny":
                    rules[path] = "deny"
        self._pin()

    def _stored_state(self, private: Collection[Path]) -> set[Path]:
        for path in private:
            if path.suffix == ".d" and path.with_suffix("") in private:
                with suppress(OSError):  # Only what exists can be hidden.
                    if self.right(path) != "deny":
                        path.mkdir(mode=0o700)
        return set(private)

    def _pin(self) -> None:
        """A mount can't be renamed, so nothing is moved out from under its rule."""
        for path in (*self.paths("deny"), *self.paths("read")):
            for folder in path.parents:
                if self.right(folder) == "write":
                    self.rules[folder] = "write"


def _around(place: Path, needed: set[Path]) -> Iterator[Path]:
    """All of `place` but what is needed in it."""
    if place in needed:
        return
    if not any(place in path.parents for path in needed):
        yield place
        return
    for child in place.iterdir():
        if not child.is_symlink():
            yield from _around(child, needed)
