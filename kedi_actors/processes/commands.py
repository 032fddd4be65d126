"""Commands: the processes that one tool call has started, and all their descendants.

They stay in the application's process group, so its terminal and Ctrl-C work as usual. A process
belongs to the call if the call launched it, if its parent belongs, or if it has inherited the
call's mark, an environment variable, which is how one is found after its parent has exited.
Each is held as a `psutil.Process`, which won't signal a newer process that has the same pid.
"""

import collections
import functools
import math
import os
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

MARK = "KEDI_CALL_"
_REAP_SECONDS = 0.1


class ProcessTable:
    """One look at the machine's processes, which any number of calls can share."""

    def __init__(self) -> None:
        self._children = collections.defaultdict[int, list[int]](list)
        # Private, but the public way reads the whole table again for each parent.
        for pid, parent in psutil._ppid_map().items():  # type: ignore[attr-defined]
            self._children[parent].append(pid)

    def children(self, parent: int) -> list[psutil.Process]:
        found = []
        for pid in self._children.get(parent, ()):
            with suppress(psutil.Error):
                if (child := psutil.Process(pid)).ppid() == parent:  # The table may be stale.
                    found.append(child)
        return found

    @functools.cached_property
    def marked(self) -> dict[str, list[psutil.Process]]:
        """By mark, the processes that may be orphans: only init or an ancestor adopts one."""
        parents = {child: parent for parent, pids in self._children.items() for child in pids}
        adopters, pid = {1}, os.getpid()
        while pid and pid not in adopters:
            adopters.add(pid)
            pid = parents.get(pid, 0)
        found = collections.defaultdict(list)
        for process in [child for adopter in adopters for child in self.children(adopter)]:
            with suppress(psutil.Error, OSError):  # It has exited, or is another user's.
                for name in process.environ():
                    if name.startswith(MARK):
                        found[name].append(process)
        return found


class Commands:
    """Any thread may use it."""

    def __init__(self, on_ended: Callable[[], None]) -> None:
        self.mark = MARK + secrets.token_hex(8).upper()
        self._on_ended = on_ended
        self._known: list[psutil.Process] = []
        self._terminated: set[psutil.Process] = set()
        self._kill_at = self._last_alive_at = math.inf
        self._lock = threading.Lock()

    def add(self, pid: int) -> None:
        """Add a process that was just launched, before anything can have freed its pid."""
        with self._lock, suppress(psutil.Error, OSError):
            self._known.append(psutil.Process(pid))

    def find(self, table: ProcessTable, *, orphans: bool = True) -> list[psutil.Process]:
        """Those that are alive, each after its parent. They're remembered from now on."""
        marked = table.marked.get(self.mark, []) if orphans else []
        with self._lock:
            self._known = [
                each for each in dict.fromkeys(self._known + marked) if each.is_running()
            ]
            seen = set(self._known)
            for process in self._known:  # The list grows as it's read.
                self._known += [child for child in table.children(process.pid) if child not in seen]
            return [process for process in self._known if is_alive(process)]

    def end(self, grace: float) -> None:
        """Send SIGTERM, and SIGKILL within `grace` seconds. Call `on_ended` once all are gone."""
        self._last_alive_at = time.monotonic()
        self._kill_at = min(self._kill_at, self._last_alive_at + grace)
        _reaper.add(self)

    @property
    def ending(self) -> bool:
        return self in _reaper.quiet_looks

    def _signal(self, table: ProcessTable) -> bool:
        """Returns whether there is anything left to wait for."""
        alive, now = self.find(table), time.monotonic()
        # What a process starts as it handles SIGTERM is its cleanup, and is spared while it lives.
        cleaning = {process.pid for process in alive if process in self._terminated}
        for process in alive:
            self._last_alive_at = now
            with suppress(psutil.Error):
                if now >= self._kill_at:
                    process.kill()
                elif process.ppid() in cleaning:
                    cleaning.add(process.pid)
                elif process not in self._terminated:
                    self._terminated.add(process)
                    process.terminate()
        # Only whoever launched a child may collect its status, and it may have stopped caring.
        return bool(alive) or (
            now < self._last_alive_at + _REAP_SECONDS and any(map(_is_our_child, self._known))
        )


class _Reaper:
    """One thread ends the commands of all calls, so that they share each look at the table."""

    def __init__(self) -> None:
        self.quiet_looks: dict[Commands, int] = {}
        self._lock, self._news = threading.Lock(), threading.Event()

    def add(self, commands: Commands) -> None:
        with self._lock:
            if not self.quiet_looks:
                # A daemon, so that a process that can't be killed doesn't keep this one alive.
                threading.Thread(target=self._run, name="kedi-reaper", daemon=True).start()
            self.quiet_looks[commands] = 0
            self._news.set()

    def _run(self) -> None:
        pause, idle = 0.0, False
        while not idle:
            # Nothing announces the end of a process that isn't our own child.
            pause = 0.001 if self._news.wait(pause) else min(2 * pause + 0.001, 0.05)
            with self._lock:
                self._news.clear()
                batch = list(self.quiet_looks)
            try:
                table = ProcessTable()
                busy = {commands for commands in batch if commands._signal(table)}
            except OSError:  # Out of file descriptors, say. The calls stay listed meanwhile.
                continue
            with self._lock:
                for each in batch:
                    self.quiet_looks[each] = 0 if each in busy else self.quiet_looks[each] + 1
                # One look can miss a process whose parent forks it and exits during that look.
                ended = [each for each in batch if self.quiet_looks[each] == 2]
                for each in ended:
                    del self.quiet_looks[each]
                idle = not self.quiet_looks
            for each in ended:
                each._on_ended()


_reaper = _Reaper()
os.register_at_fork(after_in_child=lambda: _Reaper.__init__(_reaper))


def wait_until_ended() -> None:
    """Block until all commands that were told to end have, in a process that is about to die."""
    while _reaper.quiet_looks:
        time.sleep(0.001)


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _is_our_child(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.ppid() == os.getpid()
    return False
