"""The parts of a turn that only a backend with a process and tools of its own uses."""

import pytest
import trio

from kedi_actors import (
    ApprovalDecision,
    BudgetExceeded,
    CleanupTimeout,
    KediRuntime,
    Profile,
    SubagentFailed,
    SubagentUsageLimits,
)
from kedi_actors.adapter import (
    AgentAdapter,
    ModelAdapter,
    ProviderError,
    Reply,
    ToolCall,
    ToolResult,
)
from tests.actors.tools import settle


class Harness(AgentAdapter):
    """Each call gets its process, and makes one request that plays the next of `turns`."""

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

    async def run(self, turn):
        assert await turn.keep(self._serve) == "the process"
        request, play = await turn.next_request(), next(self._turns)
        with turn.native_stop(trio.lowlevel.checkpoint):
            await turn.send(request, lambda: play(turn, request))

    def runtime(self, **options):
        return KediRuntime([Profile("worker", adapter=self, **options)])


async def hang(turn, request):
    await trio.sleep_forever()


async def answer(turn, request):
    return Reply("Done.")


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


async def test_a_native_call_is_approved_edited_and_recorded():
    def handler(request):
        if request.arguments["command"] == "halt":
            return ApprovalDecision.deny()
        return ApprovalDecision.edit({"command": "ls -l"})

    async def use_shell(turn, request):
        for call_id, command in (("1", "ls"), ("2", "ls"), ("3", "halt")):
            call = ToolCall(call_id, "shell", {"command": command})
            seen.append(await turn.approve(call, "mutating"))
        turn.report(ToolResult("1", "total 0"))
        waiting.set()
        await trio.sleep_forever()

    async def look_back(turn, request):
        seen.extend(prompt.results[0] for prompt in request.messages[2:5:2])
        return Reply("Done.")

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
    async def loop(turn, request):
        for number in range(3):
            await turn.approve(ToolCall(str(number), "read", {}), "read_only")

    runtime = Harness(loop, shutdown=0).runtime(limits=SubagentUsageLimits(tool_calls_limit=2))
    with pytest.raises(BudgetExceeded, match="tool_calls_limit=2"):
        await runtime.run("worker", "Work.")


async def test_offline_stands_in_for_a_harness_without_starting_it():
    harness = Harness()
    done = await harness.runtime(model="offline").run("worker", "Work.")
    assert (done.output, harness.log) == ("[offline stand-in] Received: Work.", [])


async def test_an_adapter_that_returns_with_no_answer_fails_its_run():
    class Idle(AgentAdapter):
        async def run(self, turn):
            await turn.next_request()

    with pytest.raises(SubagentFailed, match="returned before the model had answered"):
        await Idle().invoke("Work.")


async def test_input_during_a_pause_is_carried_by_the_next_try_even_if_the_sdk_swallows_errors(
    autojump_clock,
):
    seen = []

    class Swallowing(AgentAdapter):
        async def run(self, turn):
            request = await turn.next_request()
            try:
                await turn.send(request, lambda: self.ask(request))
            except Exception:
                return

        async def ask(self, request):
            seen.append(request.messages[-1].texts)
            if len(seen) == 1:
                raise ProviderError("Slow down.", 429, {"Retry-After": "2"})
            return Reply("Done.")

    async with KediRuntime([Profile("worker")], adapter=Swallowing()).subagents() as agents:
        job = await agents.start("worker", "Work.")
        await trio.sleep(1)
        await job.send("Briefly.")
        assert (await job.wait()).usage.requests == 2
    assert seen == [["Work."], ["Work.", "Briefly."]]


async def test_a_session_token_is_kept_for_its_own_adapter_and_not_for_a_copy():
    sessions = []

    async def remember(turn, request):
        sessions.append(turn.run.session)
        turn.save_session(f"session {len(sessions)}")
        return Reply("Done.")

    async with Harness(*[remember] * 3, shutdown=0).runtime().subagents() as agents:
        job = await agents.start("worker", "One.")
        history = (await job.wait()).transcript
        await (await job.follow_up("Two.")).wait()
        await (await agents.start("worker", "Two, elsewhere.", history=history)).wait()
    assert sessions == [None, "session 1", None]


async def test_a_providers_own_word_for_a_finish_is_refused_with_the_remedy():
    class Careless(ModelAdapter):
        async def respond(self, request):
            return Reply("Hi.", finish="end_turn")

    with pytest.raises(SubagentFailed, match=r"'end_turn' is not a Finish.*finish_for"):
        await Careless().invoke("Go.")
