"""One profile's skills, and the two tools that read them. As plain tools, they run in threads."""

import os
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Annotated

from kedi_actors import text
from kedi_actors.actors.confinement import resolve
from kedi_actors.errors import ProfileError
from kedi_actors.policy.graph import suggest
from kedi_actors.tools.declaration import tool
from kedi_actors.tools.skills.files import LISTED_FILES, SkillError, files_in, inside, read_text
from kedi_actors.tools.skills.front_matter import description_of

MAIN = "SKILL.md"
LISTED_SKILLS = 200


class Shelf:
    def __init__(self, folders: Iterable[str | os.PathLike[str]]) -> None:
        self._folders = [_checked(folder) for folder in folders]

    @tool(risk="read_only")
    def list_skills(self) -> str:
        """List your skills: instructions for kinds of task. Look here before you start work."""
        skills = self._skills()
        lines = [
            text.json_line({"name": name} | _summary(folder, name))
            for name, folder in islice(skills.items(), LISTED_SKILLS)
        ]
        if len(skills) > LISTED_SKILLS:
            lines.append(f"…and {len(skills) - LISTED_SKILLS:,} more.")
        return "\n".join(lines) or "There are no skills."

    @tool(risk="read_only")
    def read_skill(
        self,
        name: Annotated[str, "As list_skills gives it."],
        path: Annotated[str, "A file in the skill's folder."] = MAIN,
    ) -> str:
        """Read a skill's instructions, or with `path`, another of its files."""
        if name not in (skills := self._skills()):
            raise SkillError(f"There is no skill named {name!r}. {suggest(name, skills)}")
        home = inside(skills[name], name)
        document = read_text(home, path or MAIN)
        if path in (MAIN, "") and (files := files_in(home)) != [MAIN]:
            more = " and more" if len(files) > LISTED_FILES else ""
            others = text.json_line([file for file in files[:LISTED_FILES] if file != MAIN])
            return f"{document.rstrip()}\n\nOther files of this skill: {others}{more}"
        return document

    def _skills(self) -> dict[str, Path]:
        """Each name, with the first folder that has it."""
        skills: dict[str, Path] = {}
        for folder in self._folders:
            try:
                entries = sorted(folder.iterdir())
            except OSError as error:
                raise SkillError(f"A folder of skills can't be read: {error.strerror}.") from None
            for entry in entries:
                if not entry.name.startswith(".") and os.path.lexists(entry / MAIN):
                    skills.setdefault(entry.name, folder)
        return skills


def _summary(folder: Path, name: str) -> dict[str, str]:
    try:
        return {"description": description_of(read_text(inside(folder, name), MAIN))}
    except SkillError as error:
        return {"unreadable": str(error)}


def _checked(given: str | os.PathLike[str]) -> Path:
    folder, quoted = resolve(Path(os.path.expanduser(given))), repr(os.fspath(given))  # noqa: PTH111
    if not os.path.isdir(folder):  # noqa: PTH112
        raise ProfileError(
            f"{quoted} in skills is not a folder. Give one that holds NAME/{MAIN} for each skill."
        )
    if os.path.lexists(folder / MAIN):
        raise ProfileError(f"{quoted} in skills is one skill. Give the folder that it is in.")
    return folder
