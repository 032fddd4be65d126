"""Leftovers: the commands and scripts that Codex lets outlive their turn."""

import signal
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil
import trio

from kedi_actors.adapter import process_tree

_PROTECTED = (".agents", ".aws", ".codex", ".git")


class Leftovers:
    """What there may be. Most turns leave nothing, and looking takes time."""

    def __init__(self, writable: Iterable[Path]) -> None:
        self.commands: set[str] = set()
        self.scripts = False
        # The sandbox makes these as mount points, and removes them only if it ends by itself.
        places = (folder / name for folder in writable for name in _PROTECTED)
        self._mount_points = [place for place in places if not place.exists()]

    async def end(self, codex: trio.Process) -> None:
        """Codex's own cleanup spares scripts, and doesn't wait for commands to end."""
        if not (self.commands or self.scripts):
            return
        inner, outer = [], []
        for process in await process_tree.members(codex):
            with suppress(psutil.Error):
                if process.pid == codex.pid:
                    continue
                if process.ppid() != codex.pid:
                    inner.append(process)
                # Codex replaces a host of scripts that has gone, and tells the model so.
                elif self.scripts or not process.name().startswith("codex-code-mode"):
                    outer.append(process)
        # Inside out, so that a hook's shell lives to refuse its call.
        await process_tree.signal_and_wait(inner, signal.SIGKILL)
        await process_tree.signal_and_wait(outer, signal.SIGTERM)
        await process_tree.signal_and_wait(outer, signal.SIGKILL)
        for folder in self._mount_points:
            with suppress(OSError):  # It's gone already, or no longer empty.
                folder.rmdir()
        self.commands, self.scripts = set(), False
