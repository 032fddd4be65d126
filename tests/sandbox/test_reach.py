"""What is out of the code's reach. The type check is dodged, so that the interpreter answers."""

import socket

import pytest

from kedi_sandbox import open_pool
from tests.sandbox.fixtures import workers

IMPORTS = "import asyncio, datetime, os, pathlib, random, sys, time"


async def denied(host, line):
    refusal = await host.refusal(f"{IMPORTS}\n{line}; untyped: int = ''  # type: ignore")
    assert refusal.startswith("line 2: ")
    return refusal.splitlines()[-1]


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("echo.__globals__", "AttributeError"),
        ("(await echo(value={})).__class__.__subclasses__()", "AttributeError"),
        ("sys.modules", "AttributeError"),
        ("host", "NameError"),
        ("_sandbox_call('other', '{}')", "NameError"),
        ("os.environ", "not supported"),
        ("os.getenv('HOME')", "not supported"),
        ("os.system('true')", "AttributeError"),
        ("os.fork()", "AttributeError"),
        ("import subprocess", "ModuleNotFoundError"),
        ("time.time()", "not supported"),
        ("time.monotonic()", "not supported"),
        ("time.perf_counter_ns()", "not supported"),
        ("datetime.datetime.now()", "not supported"),
        ("datetime.date.today()", "not supported"),
        ("time.sleep(1)", "not supported"),
        ("await asyncio.sleep(1)", "not supported"),
        ("random.random()", "not supported"),
        ("random.Random().random()", "not supported"),
        ("os.urandom(1)", "not supported"),
        ("import kedi_actors", "ModuleNotFoundError"),
        ("import ctypes", "ModuleNotFoundError"),
        ("__import__('ctypes')", "NameError"),
    ],
)
async def test_the_host_is_out_of_reach(host, line, error):
    assert error in await denied(host, line)


@pytest.mark.parametrize(
    "line",
    [
        "open({file!r}).read()",
        "open({file!r}, 'w').write('changed')",
        "pathlib.Path({file!r}).read_text()",
        "pathlib.Path({file!r}).unlink()",
        "os.listdir({folder!r})",
    ],
)
async def test_files_are_out_of_reach(host, tmp_path, line):
    file = tmp_path / "notes.txt"
    file.write_text("kept")

    error = await denied(host, line.format(file=str(file), folder=str(tmp_path)))

    assert error.startswith("PermissionError")
    assert file.read_text() == "kept"


@pytest.mark.parametrize(
    "line", ["import socket; socket.create_connection({})", "await asyncio.open_connection(*{})"]
)
async def test_the_network_is_out_of_reach(host, line):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        await denied(host, line.format(listener.getsockname()))

        with pytest.raises(BlockingIOError):
            listener.accept()


async def test_a_worker_has_no_environment_and_remembers_no_earlier_run(host):
    async with open_pool() as pool:
        await host.run_on(pool, "secret = 1")
        outcome = await host.run_on(
            pool, "import time\n[time.process_time(), 'secret' in locals()]"
        )

        assert outcome.value == [0, False]
        assert [worker.environ() for worker in workers()] == [{}, {}]
