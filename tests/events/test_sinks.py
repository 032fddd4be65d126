"""Nothing that a sink does reaches a run or another sink."""

import asyncio
import threading

import pytest
import trio

from kedi_actors import (
    AgentEventChannel,
    AgentMessageEvent,
    AsyncAgentEventQueue,
    ProfileError,
    ScopeClosed,
    observe_agent_events,
)
from kedi_actors.observe import mailbox, observer
from kedi_actors.observe.hooks import Hooks
from kedi_actors.testing import call
from tests.actors.tools import Park, worker
from tests.events.test_stream import story

WHOLE_RUN = ["started", "final: Done.", "completed"]


def emitter():
    return Hooks("run_1", None, "test", "worker")


class Stuck:
    """A callback that blocks on its first event until released."""

    def __init__(self):
        self.events, self.blocked, self.release = [], threading.Event(), threading.Event()

    def __call__(self, event):
        self.events.append(event)
        self.blocked.set()
        self.release.wait()


async def test_a_callback_runs_on_one_dispatcher_thread_which_ends_with_the_block():
    threads = set()
    async with observe_agent_events(lambda event: threads.add(threading.current_thread())):
        await worker("Done.")[0].run("worker", "Work.")

    (thread,) = threads
    assert thread.name == "kedi-dispatcher"
    thread.join()


async def test_a_callback_that_keeps_raising_is_detached(caplog):
    def broken(event):
        calls.append(event)
        raise SystemExit

    calls = []
    with observe_agent_events(broken), observe_agent_events((events := []).append):
        assert (await worker("Done.")[0].run("worker", "Work.")).output == "Done."

    assert (len(calls), story(events)) == (3, WHOLE_RUN)
    assert "raised 3 times in a row" in caplog.text


async def test_a_stuck_callback_holds_up_no_run_and_no_other_sink(caplog, monkeypatch):
    stuck, channel = Stuck(), AgentEventChannel()
    async with observe_agent_events(stuck):
        async with observe_agent_events(channel), observe_agent_events((events := []).append):
            await worker("Done.")[0].run("worker", "Work.")
        assert story([event async for event in channel]) == story(events) == WHOLE_RUN
        monkeypatch.setattr(observer, "DRAIN_SECONDS", 0.01)

    stuck.release.set()
    assert "didn't drain within" in caplog.text


def test_a_slow_sink_loses_the_oldest_whole_commentary_and_nothing_else(caplog):
    slow = Stuck()
    with observe_agent_events(slow):
        run = emitter()
        run.state("started")
        slow.blocked.wait()
        run.message("commentary", "x" * 100_000, 0)
        run.input("msg_1", "admitted", 0)
        for number in range(100):
            run.message("commentary", str(number), 0)
        run.message("final", "Done.", 0)
        run.state("completed")
        slow.release.set()

    kept = [f"commentary: {number}" for number in range(68, 100)]
    assert story(slow.events) == ["started", *kept, "final: Done.", "completed"]
    assert slow.events[1].message_id == "msg_1"
    assert caplog.text.count("commentary is dropped") == 1


async def test_a_channel_that_nobody_reads_holds_a_bounded_number_of_events():
    channel = AgentEventChannel()
    async with observe_agent_events(channel):
        run = emitter()
        for number in range(5000):
            run.message("commentary", str(number), 0)
            await trio.lowlevel.checkpoint()

    events = [event async for event in channel]
    assert len(events) <= 256 + 2 * 32
    assert events[-1].content == "4999"


async def test_a_reader_that_keeps_up_gets_more_than_a_window_of_events():
    channel = AgentEventChannel()
    async with observe_agent_events(channel):
        run = emitter()
        for _ in range(2):
            for number in range(600):
                run.input(str(number), "admitted", 0)
            read = [(await channel.receive()).message_id for _ in range(600)]
            assert read == [str(number) for number in range(600)]


async def test_cancelling_mid_tool_wakes_the_reader_of_a_channel():
    channel, events = AgentEventChannel(), []
    runtime, _ = worker(call("park"), tools=[Park().tool])

    async def read():
        async for event in channel:
            events.append(event)
            if getattr(event, "tool_name", None):
                scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(read)
        with trio.CancelScope() as scope:
            async with observe_agent_events(channel, tools=True):
                await runtime.run("worker", "Work.")

    assert story(events) == ["started", "started", "cancelled", "cancelled"]


async def test_a_closed_channel_discards_its_events():
    async with AgentEventChannel() as channel:
        pass
    async with observe_agent_events(channel):
        await worker("Done.")[0].run("worker", "Work.")
    with pytest.raises(trio.ClosedResourceError):
        await channel.receive()


def test_a_queue_is_complete_once_the_block_ends_though_its_loop_never_ran():
    async def main():
        sink = AsyncAgentEventQueue()
        with observe_agent_events(sink):
            emitter().message("final", "Done.", 0)
        assert sink.queue.qsize() == 1
        assert isinstance(sink.queue.get_nowait(), AgentMessageEvent)
        assert sink.queue.empty()

    asyncio.run(main())


def test_a_queue_can_be_built_before_its_loop_runs():
    with asyncio.Runner() as runner:
        sink = AsyncAgentEventQueue(loop=runner.get_loop())
        with observe_agent_events(sink):
            emitter().state("started")
            assert runner.run(sink.queue.get()).state == "started"


def test_a_reader_too_far_behind_is_detached_and_told_so(caplog, monkeypatch):
    monkeypatch.setattr(mailbox, "MAX_CONTROL_EVENTS", 500)

    async def main():
        sink = AsyncAgentEventQueue()
        with observe_agent_events(sink):
            run = emitter()
            for _ in range(2000):
                run.input("msg_1", "admitted", 0)
            with pytest.raises(ScopeClosed, match="too far behind"):
                while True:
                    await sink.queue.get()

    asyncio.run(main())
    assert "was detached, because it fell too far behind" in caplog.text


def test_what_cannot_be_a_sink_is_refused_with_the_alternative():
    async def callback(event):
        pass

    for sink in (callback, []):
        with pytest.raises(ProfileError, match="AgentEventChannel"):
            observe_agent_events(sink)
    with pytest.raises(ProfileError, match="pass loop="):
        AsyncAgentEventQueue()
