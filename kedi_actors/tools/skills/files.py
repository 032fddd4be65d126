"""Reading inside a folder, and nowhere else."""

import os
import stat
from itertools import islice
from pathlib import Path

from kedi_actors.paths import real_path

FILE_BYTES = 256 * 1024
LISTED_FILES = 200

_AT_ONCE = getattr(os, "O_NONBLOCK", 0)  # Opening a FIFO would wait for a writer.


class SkillError(Exception):
    """Its text is for the model, and names no path outside the skill."""


def inside(folder: Path, relative: str) -> Path:
    """Where `relative` really is. `folder` must be resolved already."""
    if not Path(relative).is_absolute() and "\0" not in relative:
        path = real_path(folder / relative)
        if path.is_relative_to(folder):
            return path
    raise SkillError(f"{relative!r} leads out of its folder. Only what is inside can be read.")


def read_text(folder: Path, relative: str) -> str:
    path = inside(folder, relative)
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | _AT_ONCE)) as file:
            opened = os.fstat(file.fileno())
            # Checked again, in case a link took the place of some part of the path meanwhile.
            same = os.path.samestat(opened, inside(folder, relative).lstat())
            if not (same and stat.S_ISREG(opened.st_mode)):
                raise SkillError(f"{relative!r} is not a regular file.")
            data = file.read(FILE_BYTES + 1)
    except OSError as error:
        raise SkillError(f"Can't read {relative!r}: {error.strerror}.") from None
    if len(data) > FILE_BYTES:
        raise SkillError(f"{relative!r} is over {FILE_BYTES // 1024} KiB. It has to be split.")
    if b"\0" in data:
        raise SkillError(f"{relative!r} is not UTF-8 text, and only that can be read.")
    return data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").replace("\r", "\n")


def files_in(folder: Path) -> list[str]:
    """Up to one more than `LISTED_FILES`. Hidden files and linked folders are passed over."""
    found: list[str] = []
    for parent, folders, files in islice(os.walk(folder), LISTED_FILES):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        base = Path(parent).relative_to(folder)
        found += sorted((base / name).as_posix() for name in files if not name.startswith("."))
    return found[: LISTED_FILES + 1]
