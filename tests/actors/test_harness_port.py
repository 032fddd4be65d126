"""The parts of the port that only a backend with a process and tools of its own uses."""

import pytest
import trio
from kedi_actors.port import ToolCall, ToolResult

from kedi_actors import (
    ApprovalDecision,
    BudgetExceeded,
    CleanupTimeout,
    KediRuntime,
    Profile,
    SubagentUsageLimits,
)
from kedi_actors.adapter import Adapter
from tests.actors.tools import settle
from tests.conformance.recorder import Recorder


class Harness(Adapter):
    """Each call of its driver gets its process, reads the input, and plays the next of `turns`."""

    name = "harness"

    def __init__(self, *turns, shutdown=1):
        super().__init__()
        self.log, self._turns, self._shutdown = [], iter(turns), shutdown

    async def _serve(self, started):
        self.log.append("started")
        started("the process")
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(self._shutdown)
            self.log.append("stopped")

    async def connect(self, setup, host):
        async def drive(port):
            assert await port.keep(self._serve) == "the process"
            inputs = await port.take_input()
            await port.admit_request()
            port.confirm_delivery([item.id for item in inputs])
            with port.native_stop(trio.lowlevel.checkpoint):
                return await next(self._turns)(port)

        return drive

    def runtime(self, **options):
        return KediRuntime([Profile("worker", adapter=self, **options)])


async def hang(port):
    await trio.sleep_forever()


async def answer(port):
    return "Done."


@pytest.mark.parametrize("ending", ["completed", "cancelled"])
async def test_a_kept_process_outlives_a_redirect_and_is_gone_when_the_task_ends(
    ending, autojump_clock
):
    harness = Harness(hang, answer if ending == "completed" else hang)
    async with harness.runtime().subagents(fail_closed=False) as agents:
        job = await agents.start("worker", "Work.")
        await settle()
        await job.send("Change course.", interrupt=True)
        await settle()
        await (job.wait() if ending == "completed" else job.cancel())
        assert (job.status, harness.log) == (ending, ["started", "stopped"])


async def test_a_kept_process_that_will_not_stop_is_named(autojump_clock):
    with pytest.raises(CleanupTimeout, match="the harness backend"):
        await Harness(answer, shutdown=60).runtime().run("worker", "Work.")


async def test_a_native_call_is_approved_edited_and_journalled():
    def handler(request):
        if request.arguments["command"] == "halt":
            return ApprovalDecision.deny()
        return ApprovalDecision.edit({"command": "ls -l"})

    async def use_shell(port):
        for call_id, command in (("1", "ls"), ("2", "ls"), ("3", "halt")):
            call = ToolCall(call_id, "shell", {"command": command})
            seen.append(await port.begin_native(call, "mutating"))
        port.end_native(ToolResult("1", "total 0"))
        waiting.set()
        await trio.sleep_forever()

    async def look_back(port):
        seen.extend(await port.results_of(["1", "2"]))
        return "Done."

    seen, waiting = [], trio.Event()
    runtime = Harness(use_shell, look_back, shutdown=0).runtime(approval=handler)
    async with runtime.subagents() as agents:
        job = await agents.start("worker", "Work.")
        await waiting.wait()
        await job.send("Change course.", interrupt=True)
        assert (await job.wait()).usage.tool_calls == 3

    edited, _, denial, finished, cut_off = seen
    assert edited == {"command": "ls -l"}
    assert finished.text.endswith('It ran with these arguments: {"command": "ls -l"}\ntotal 0')
    assert "was denied" in denial.text and "effects unknown" in cut_off.text


async def test_native_calls_count_against_the_limit():
    async def loop(port):
        for number in range(3):
            await port.begin_native(ToolCall(str(number), "read", {}), "read_only")

    runtime = Harness(loop, shutdown=0).runtime(limits=SubagentUsageLimits(tool_calls_limit=2))
    with pytest.raises(BudgetExceeded, match="tool_calls_limit=2"):
        await runtime.run("worker", "Work.")


async def test_offline_stands_in_for_a_harness_without_starting_it():
    harness = Harness()
    done = await harness.runtime(model="offline").run("worker", "Work.")
    assert (done.output, harness.log) == ("[offline stand-in] Received: Work.", [])


async def test_a_delivery_that_is_heard_of_during_a_cancel_is_not_reported_undelivered():
    working, sent, events = trio.Event(), trio.Event(), Recorder()

    async def confirm_late(port):
        working.set()
        await sent.wait()
        [message] = await port.take_input()
        try:
            await trio.sleep_forever()
        finally:
            port.confirm_delivery([message.id])

    with events.listening():
        async with (
            Harness(confirm_late, shutdown=0).runtime().subagents(fail_closed=False) as agents
        ):
            job = await agents.start("worker", "Go.")
            await working.wait()
            await job.send("This one left.")
            sent.set()
            await settle()
            await job.send("This one didn't.")
    assert [states[-1] for states in events.inputs(job)] == ["delivered"] * 2 + ["undelivered"]
