"""The tools of review.py: read-only access to one folder."""

import itertools
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import trio

from kedi_actors import current_run, tool

MAX_FILES = 1000
READ_CHARS = 20_000
SKIM_FILES, SKIM_CHARS = 50, 400
SKIPPED = {"__pycache__", "node_modules", "venv"}


def files_under(root: Path) -> Iterator[str]:
    """Regular files only: no links, which could lead outside, and none hidden, such as .env."""
    for parent, folders, names in os.walk(root):
        folders[:] = sorted(f for f in folders if not f.startswith(".") and f not in SKIPPED)
        for name in sorted(names):
            path = Path(parent, name)
            with suppress(OSError):
                if not name.startswith(".") and path.is_file() and not path.is_symlink():
                    yield path.relative_to(root).as_posix()


class Folder:
    """A model can read the files that are listed here, and no others."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = list(itertools.islice(files_under(root), MAX_FILES))
        self.tools = [self.list_files, self.skim_files, self.read_file]

    @tool(risk="read_only")
    async def list_files(self) -> str:
        """List the files under review."""
        more = ["[There may be more, but they can't be read.]"] * (len(self.files) == MAX_FILES)
        return "\n".join(self.files + more)

    @tool(risk="read_only")
    async def skim_files(self) -> dict[str, str]:
        """Read how each of the first files begins."""
        return {path: await self.read(path, SKIM_CHARS) for path in self.files[:SKIM_FILES]}

    @tool(risk="read_only")
    async def read_file(self, path: str) -> str:
        """Read one file, named as list_files names it."""
        if path not in self.files:
            raise ValueError(f"{path!r} is not under review. Choose from list_files.")
        return await self.read(path, READ_CHARS)

    async def read(self, path: str, limit: int) -> str:
        try:
            file = await trio.open_file(self.root / path, encoding="utf-8-sig", errors="replace")
            async with file:
                text = await file.read(limit + 1)
        except OSError as error:
            return f"[unreadable: {error.strerror}]"
        if "\0" in text:
            return "[binary]"
        return text if len(text) <= limit else f"{text[:limit]}\n[cut]"


class StallingFolder(Folder):
    """Local files are read too fast to be caught in the act, so this stands in for a slow disk.

    Until its reviewer is redirected, every read stalls just before it would return.
    """

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.stalled = trio.Event()

    async def read(self, path: str, limit: int) -> str:
        text = await super().read(path, limit)
        if current_run().revision == 0:
            self.stalled.set()
            await trio.sleep_forever()
        return text
