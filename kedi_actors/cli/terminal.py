"""Whether the terminal is ours to read, and giving it back with nothing typed left in it."""

import os
import signal
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

if sys.platform != "win32":
    import termios


def exists() -> bool:
    return sys.platform != "win32" and bool(
        sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()
    )


def is_ours() -> bool:
    if not exists():
        return False
    try:  # A background job that reads is suspended, and every run with it.
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:  # It isn't the controlling terminal, so there is no job control.
        return True


def is_in_a_pipeline() -> bool:
    """Then the next command, such as a pager, may want the keyboard."""
    mode = os.fstat(sys.stdout.fileno()).st_mode if sys.stdout else 0
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def discard_input() -> None:
    with suppress(termios.error):  # If the terminal has gone, so has its input.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)


def suspend() -> None:
    """What Ctrl-Z does, when the terminal isn't doing that itself."""
    os.kill(0, signal.SIGTSTP)
    time.sleep(0.1)  # Another thread may take the signal, a moment later.


@contextmanager
def borrowed() -> Iterator[None]:
    """Restores its modes too, as the thread that changed them may be stuck in a write."""
    modes = termios.tcgetattr(sys.stdin) if is_ours() else None
    try:
        yield
    finally:
        if is_ours():
            discard_input()
            if modes:
                with suppress(termios.error):
                    termios.tcsetattr(sys.stdin, termios.TCSANOW, modes)
