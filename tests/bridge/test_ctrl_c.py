import signal

import pytest

from tests.programs import finish, start_program

PROGRAM = """
    import asyncio, signal, socket, threading, trio
    from kedi_actors import KediRuntime, Profile, tool
    from kedi_actors.testing import ScriptedAdapter, ScriptedModel, call

    signal.signal(signal.SIGINT, signal.default_int_handler)
    parked = threading.Semaphore(0)

    @tool(risk="read_only", library="trio")
    async def on_trio():
        try:
            parked.release()
            await trio.sleep_forever()
        finally:
            print("trio stopped\\n", end="")

    @tool(risk="read_only", library="asyncio")
    async def on_asyncio():
        try:
            parked.release()
            await asyncio.Future()
        finally:
            print("asyncio stopped\\n", end="")

    @tool(risk="read_only")
    def stuck():
        parked.release()
        threading.Event().wait()

    def ctrl_c():
        signal.raise_signal(signal.SIGINT)

    async def in_a_task():
        ctrl_c()

    def when_readable():
        loop = asyncio.get_running_loop()
        ear, mouth = socket.socketpair()
        mouth.close()
        loop.add_reader(ear, lambda: (loop.remove_reader(ear), ear.close(), ctrl_c()))

    @tool(risk="read_only", library={library!r})
    async def last():
        import anyio
        for _ in range(3):
            await anyio.to_thread.run_sync(parked.acquire)
        print("ready")
        {last}
        await anyio.sleep_forever()

    tools = [on_trio, on_asyncio, stuck, last]
    runtime = KediRuntime(
        [
            Profile("boss", subagents=["worker"],
                    model=ScriptedModel(call("delegate_task", subagent="worker", task="Work."))),
            Profile("worker", tools=tools, model=ScriptedModel([call(t.__name__) for t in tools])),
        ],
        adapter=ScriptedAdapter(), bridge={bridge!r}, cleanup_timeout=0.3,
    )
    try:
        {run}
    except KeyboardInterrupt:
        print("interrupted with", len(runtime.statistics().tasks), "tasks")
"""
ON_TRIO = 'trio.run(runtime.run, "boss", "Delegate.")'
ON_ASYNCIO = 'asyncio.run(runtime.run("boss", "Delegate."))'


def check_stops(*, bridge="auto", run=ON_TRIO, library="trio", inside=None):
    last = inside or "pass"
    process = start_program(PROGRAM.format(bridge=bridge, run=run, library=library, last=last))
    if not inside:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGINT)
    done = finish(process, timeout=30)
    *stopped, verdict = done.stdout.removeprefix("ready\n").splitlines()
    assert sorted(stopped) == ["asyncio stopped", "trio stopped"], done.stderr
    assert (verdict, done.returncode) == ("interrupted with 0 tasks", 0)
    assert "tool 'stuck' (thread)" in done.stderr
    assert "Traceback" not in done.stderr


def test_ctrl_c_stops_everything_under_a_trio_host(bridge):
    check_stops(bridge=bridge)


def test_ctrl_c_stops_everything_under_an_asyncio_host():
    check_stops(run=ON_ASYNCIO)


@pytest.mark.parametrize("library", ["trio", "asyncio"])
def test_ctrl_c_that_lands_inside_a_tool_reaches_the_application(bridge, library):
    check_stops(bridge=bridge, library=library, inside="ctrl_c()")


@pytest.mark.parametrize(
    "inside",
    [
        pytest.param("asyncio.get_running_loop().call_soon(ctrl_c)", id="callback"),
        pytest.param("task = asyncio.create_task(in_a_task())", id="task"),
        pytest.param("when_readable()", id="reader"),
    ],
)
def test_ctrl_c_that_lands_in_the_bridge_loop_reaches_the_application(bridge, inside):
    check_stops(bridge=bridge, library="asyncio", inside=inside)
