"""One profile's skills, and the two tools that read them. As plain tools, they run in threads."""

import difflib
import math
import os
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Annotated

from kedi_actors import text
from kedi_actors.errors import ProfileError
from kedi_actors.log import logger
from kedi_actors.paths import real_path
from kedi_actors.policy.graph import suggest
from kedi_actors.tools.declaration import tool
from kedi_actors.tools.skills.files import LISTED_FILES, SkillError, files_in, read_text
from kedi_actors.tools.skills.front_matter import description_of

MAIN = "SKILL.md"
LISTED_SKILLS = 200
CATALOG_BYTES = 32 * 1024

_HOW_TO_USE = (
    "You have these skills, which are instructions for kinds of task. When a task matches a "
    "description, call read_skill with that name before you start."
)


class Shelf:
    def __init__(self, folders: Iterable[str | os.PathLike[str]], *, has_shell: bool) -> None:
        """With `has_shell`, a model is told where each skill is, so that it can run its scripts."""
        self._folders, self._has_shell = [_checked(folder) for folder in folders], has_shell
        skills = self._skills()
        self._catalog = _listing(skills, CATALOG_BYTES)
        self.paths = tuple(dict.fromkeys([*self._folders, *self._linked(skills)]))
        """What a shell must be able to read."""

    def added_to(self, instructions: str) -> str:
        """The instructions, and then the skills that there were when the shelf was made."""
        if not self._catalog:
            return instructions
        return "\n\n".join(filter(None, [instructions, f"{_HOW_TO_USE}\n{self._catalog}"]))

    @tool(risk="read_only")
    def list_skills(self) -> str:
        """List your skills as they are now, with any that your instructions leave out."""
        return _listing(self._skills(), math.inf) or "There are no skills."

    @tool(risk="read_only")
    def read_skill(
        self,
        name: Annotated[str, "The skill's name."],
        path: Annotated[str, "A file in the skill's folder."] = MAIN,
    ) -> str:
        """Read a skill's instructions, or with `path`, another of its files."""
        if name not in (skills := self._skills()):
            raise SkillError(f"There is no skill named {name!r}. {suggest(name, skills)}")
        home, path = skills[name], path or MAIN
        try:
            document = read_text(home, path)
        except SkillError as error:
            if os.path.lexists(home / path):
                raise
            raise SkillError(f"{error} {_near_miss(path, files_in(home))}") from None
        notes = self._notes(home) if path == MAIN else []
        return "\n\n".join([document.rstrip(), *notes]) if notes else document

    def _notes(self, home: Path) -> list[str]:
        if (files := files_in(home)) == [MAIN]:
            return []
        more = " and more" if len(files) > LISTED_FILES else ""
        others = text.json_line([file for file in files[:LISTED_FILES] if file != MAIN])
        notes = [f"Other files of this skill: {others}{more}"]
        if self._has_shell:
            notes.append(
                f"Its paths start at {text.json_line(str(home))}. "
                "Run its scripts in your shell, by their full path."
            )
        return notes

    def _skills(self) -> dict[str, Path]:
        """Each name, with where the first skill of that name really is."""
        skills: dict[str, Path] = {}
        for folder in self._folders:
            try:
                skills |= {e.name: real_path(e) for e in _skills_in(folder) if e.name not in skills}
            except OSError as error:
                raise SkillError(f"A folder of skills can't be read: {error.strerror}.") from None
        return skills

    def _linked(self, skills: dict[str, Path]) -> list[Path]:
        return [home for home in skills.values() if home.parent not in self._folders]


def _skills_in(folder: Path) -> list[Path]:
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    return [entry for entry in entries if os.path.lexists(entry / MAIN)]


def _listing(skills: dict[str, Path], limit: float) -> str:
    """A line of JSON for each of the first skills, in about `limit` bytes."""
    lines, size = [], 0
    for name, home in islice(skills.items(), LISTED_SKILLS):
        line = text.json_line({"name": name} | _summary(home))
        if (size := size + text.size(line)) > limit:
            break
        lines.append(line)
    if len(skills) > len(lines):
        lines.append(f"…and {len(skills) - len(lines):,} more.")
    return "\n".join(lines)


def _summary(home: Path) -> dict[str, str]:
    try:
        return {"description": description_of(read_text(home, MAIN))}
    except SkillError as error:
        return {"unreadable": str(error)}


def _near_miss(path: str, files: list[str]) -> str:
    """Models get a file's case or its folder wrong more often than its letters."""
    by_name = {Path(file).name.casefold(): file for file in reversed(files)}
    by_path = {file.casefold(): file for file in files}
    wanted = path[:200].casefold()
    close = [by_path[each] for each in difflib.get_close_matches(wanted, by_path, n=1)]
    best = by_path.get(wanted) or by_name.get(Path(wanted).name) or next(iter(close), None)
    return f"Did you mean {best!r}?" if best else f"Its files are listed after {MAIN}."


def _checked(given: str | os.PathLike[str]) -> Path:
    folder, quoted = real_path(Path(os.path.expanduser(given))), repr(os.fspath(given))  # noqa: PTH111
    if not os.path.isdir(folder):  # noqa: PTH112
        raise ProfileError(
            f"{quoted} in skills is not a folder. Give one that holds NAME/{MAIN} for each skill."
        )
    if os.path.lexists(folder / MAIN):
        raise ProfileError(f"{quoted} in skills is one skill. Give the folder that it is in.")
    try:
        if not _skills_in(folder):
            logger.warning(
                "%s in skills holds no skill. Each is a folder directly inside it, with a file "
                "named exactly %s.",
                quoted,
                MAIN,
            )
    except OSError as error:
        raise ProfileError(f"{quoted} in skills can't be read: {error.strerror}.") from None
    return folder
