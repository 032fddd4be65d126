"""Records made by hand, and state files opened with no runtime."""

import shutil
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import attrs
import trio

from kedi_actors.store.file import StateFile
from kedi_actors.store.records import ConversationRecord, ResultRecord, RunRecord, UsageRecord
from kedi_actors.store.writer import FileStore
from kedi_actors.transcript import Input, Reply

VERSION_1 = Path(__file__).parent / "version-1"


def copy_of_version_1(name, path):
    path.parent.mkdir(exist_ok=True)
    return Path(shutil.copy(VERSION_1 / f"{name}.json", path))


def conversation(name, owner="ticket-7", *, said="Done.", turns=1, running=False, **changes):
    result = None if running else ResultRecord("Done.", None, False)
    status, usage = "running" if running else "completed", UsageRecord(1, 0, 0, 0, 0.0)
    ids = [name, *(f"{name}+{turn}" for turn in range(1, turns))]
    runs = tuple(RunRecord(run_id, status, 0, usage, result, None, 0, 2) for run_id in ids)
    entries = Input("Go."), Reply(said)
    record = ConversationRecord(
        name, "echo", "lead", owner, owner is not None, time.time(), runs, None, None, entries
    )
    return attrs.evolve(record, **changes)


def crowd(count=70, owner="crowd"):
    """Enough to push all that came before them out of the state file."""
    return [conversation(f"{owner}-{number}", owner) for number in range(count)]


@contextmanager
def opened(path, retention=None):
    state = StateFile(path, retention)
    try:
        state.open()
        yield state
    finally:
        state.close()


@asynccontextmanager
async def served(path, retention=None):
    async def serve(task_status):
        await FileStore(path, retention).serve(task_status.started)

    async with trio.open_nursery() as nursery:
        yield await nursery.start(serve)
        nursery.cancel_scope.cancel()


def on_disk(path):
    """The bytes of every file in the state file's folder."""
    return b"".join(each.read_bytes() for each in path.parent.rglob("*") if each.is_file())
