"""A Trio test that hangs says where its tasks were, and unwinds.

On its own, pytest-timeout raises from inside Trio's scheduler. That abandons every task with what
it holds, and later tests then fail as the collector finds the remains.
"""

import signal
from pathlib import Path

import pytest
import trio

UNWIND_SECONDS = 40


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer(item, settings):
    started = yield
    give_up = signal.getsignal(signal.SIGALRM)

    def on_alarm(number, frame):
        if not trio.lowlevel.in_trio_run():
            give_up(number, frame)
            return
        signal.signal(signal.SIGALRM, give_up)
        signal.setitimer(signal.ITIMER_REAL, UNWIND_SECONDS)
        tasks = "\n".join(_describe(trio.lowlevel.current_root_task()))
        # Trio cancels every task when such a callback raises.
        token = trio.lowlevel.current_trio_token()
        token.run_sync_soon(pytest.fail, f"The test timed out. Its tasks were at:\n{tasks}")

    if callable(give_up):
        signal.signal(signal.SIGALRM, on_alarm)
    return started


def _describe(task, indent=""):
    places = [
        f"{Path(frame.f_code.co_filename).name}:{line}"
        for frame, line in task.iter_await_frames()
        if not frame.f_globals["__name__"].startswith(("trio.", "pytest_trio.", "contextlib"))
    ]
    yield f"{indent}{task.name}: {' > '.join(places)}"
    for nursery in task.child_nurseries:
        for child in nursery.child_tasks:
            yield from _describe(child, indent + "  ")
