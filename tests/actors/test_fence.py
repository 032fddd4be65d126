"""A superseded attempt can do nothing more, however it asks."""

import pytest
import trio

from kedi_actors import Profile, ScopeClosed, SubagentCancelled, tool
from kedi_actors.adapter import Reply, ToolCall
from kedi_actors.testing import ScriptedModel, call
from tests.actors.tools import Agent, Block, Park, scripted, settle, worker


class Deaf(Agent):
    """Its first attempt ignores the teardown until it's resumed, and then runs `misbehave`."""

    def __init__(self, misbehave):
        super().__init__()
        self.resume, self._misbehave = trio.Event(), misbehave

    async def run(self, turn):
        if self.resume.is_set():
            await super().run(turn)
            return

        async def answer():
            await self.resume.wait()
            return await self._misbehave(turn, request)

        with trio.CancelScope(shield=True):
            await turn.send(request := await turn.next_request(), answer)


async def test_an_old_attempt_gets_no_request_tool_child_message_or_result():
    park, refused = Park(), []

    async def misbehave(turn, request):
        for ask in (
            turn.next_request(),
            turn.send(request, trio.sleep_forever),
            turn.run_calls([ToolCall("1", "park")]),
            turn.run_calls([ToolCall("2", "delegate_task", {"subagent": "child", "task": "Go"})]),
            turn.run_calls([ToolCall("3", "send_parent_message", {"message": "Psst."})]),
        ):
            with pytest.raises(ScopeClosed, match="redirected"):
                await ask
            refused.append(ask)
        return Reply("The stale answer.")

    adapter, child = Deaf(misbehave), ScriptedModel()
    runtime = scripted(
        Profile("boss", subagents=["worker"]),
        Profile(
            "worker",
            adapter=adapter,
            model=ScriptedModel("The fresh answer."),
            tools=[park.tool],
            subagents=["child"],
        ),
        Profile("child", model=child),
    )
    async with runtime.subagents(parent="boss") as agents:
        job = await agents.start("worker", "Work.")
        await settle()
        await job.send("Change course.", interrupt=True)
        adapter.resume.set()
        assert (await job.wait()).output == "The fresh answer."
        assert await agents.receive_messages() == []

    assert (len(refused), park.entered, child.requests) == (5, 0, [])


@pytest.mark.parametrize("via", ["a run of its own", "the host's run"])
async def test_an_old_attempts_thread_cannot_start_send_or_cancel(via):
    other, other_model = worker("Hello.")
    token, told = trio.lowlevel.current_trio_token(), []

    async def misbehave():
        for start in (other.run("worker", "Work."), agents.start("sibling", "Work.")):
            with pytest.raises(ScopeClosed, match="redirected"):
                await start
        told.append((await sibling.send("Psst.")).reason)
        told.append(await sibling.cancel())

    def later():
        if via == "a run of its own":
            return trio.run(misbehave)
        return trio.from_thread.run(misbehave, trio_token=token)

    block = Block(then=later)
    runtime = scripted(
        Profile("worker", model=ScriptedModel(call("block"), "Done."), tools=[block.tool]),
        Profile("sibling", model=ScriptedModel(call("park")), tools=[Park().tool]),
    )
    async with runtime.subagents(fail_closed=False) as agents:
        sibling = await agents.start("sibling", "Linger.")
        job = await agents.start("worker", "Work.")
        await block.started.wait()
        await job.send("Change course.", interrupt=True)
        block.release.set()
        await job.wait()
        assert (sibling.status, len(agents.tasks())) == ("running", 2)

    assert (told, other_model.requests) == (["not_authorized", False], [])


async def test_a_scope_opened_by_a_tool_on_another_runtime_falls_with_the_attempt():
    park, ends = Park(), []
    inner, inner_model = worker(call("park"), tools=[park.tool])

    @tool(risk="read_only")
    async def consult():
        with trio.CancelScope(shield=True):
            async with inner.subagents() as agents:
                job = await agents.start("worker", "Linger.")
                with pytest.raises(SubagentCancelled):
                    await job.wait()
                with pytest.raises(ScopeClosed):
                    await agents.start("worker", "Try again.")
                ends.append(job.status)

    runtime, _ = worker(call("consult"), "Done.", tools=[consult])
    async with runtime.subagents() as agents:
        job = await agents.start("worker", "Work.")
        await settle()
        await job.send("Change course.", interrupt=True)
        done = await job.wait()

    assert (ends, park.running, len(inner_model.requests)) == (["cancelled"], 0, 1)
    assert done.usage.requests == 3
