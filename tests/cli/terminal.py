"""The installed command on a real pseudo-terminal, and the screen that a person would see."""

import os
import pty
import select
import subprocess
import sys
import termios
from pathlib import Path

import pyte

COMMAND = str(Path(sys.executable).with_name("kedi-actors"))


class Terminal:
    def __init__(self, *arguments, command=(COMMAND,), columns=80, rows=24, **env):
        self.screen = pyte.Screen(columns, rows)
        self.raw = b""
        self._stream = pyte.ByteStream(self.screen)
        self._fd, far_end = pty.openpty()
        termios.tcsetwinsize(far_end, (rows, columns))
        # `login_tty` makes it the controlling terminal, so that a typed Ctrl-C is a signal.
        login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
        self._process = subprocess.Popen(
            [sys.executable, "-c", login, *command, *map(str, arguments)],
            stdin=far_end,
            env=os.environ | {"TERM": "xterm", "LC_ALL": "C.UTF-8"} | env,
        )
        os.close(far_end)

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        if error:
            error.add_note("\n".join(["The screen was:", *self.lines]))
        self._process.kill()
        self._process.wait()
        os.close(self._fd)

    @property
    def lines(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip().splitlines()

    def read(self):
        """Wait for more output. False once there will be none."""
        try:
            data = os.read(self._fd, 65536)
        except OSError:
            return False
        self.raw += data
        self._stream.feed(data)
        return bool(data)

    def catch_up(self):
        while select.select([self._fd], [], [], 0)[0] and self.read():
            pass

    def until(self, *words):
        """Wait until one line of the screen holds all these words."""
        while not any(all(word in line for word in words) for line in self.lines):
            assert self.read(), "\n".join([f"{words} never showed:", *self.lines])

    def prompted(self, prompt):
        """Wait until the last line of the screen is this prompt, with nothing typed after it."""
        while self.lines[-1:] != [prompt]:
            assert self.read(), "\n".join([f"{prompt!r} never showed:", *self.lines])

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        termios.tcsetwinsize(self._fd, (rows, columns))

    def type(self, keys):
        os.write(self._fd, keys)

    def wait(self):
        while self.read():
            pass
        return self._process.wait()
