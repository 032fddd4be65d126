import asyncio
import json

import pytest
import trio

from kedi_actors import (
    BudgetExceeded,
    CleanupTimeout,
    KediRuntime,
    Profile,
    ProfileError,
    ScopeClosed,
    StateError,
    SubagentCancelled,
    SubagentFailed,
    SubagentTimeout,
    SubagentUsageLimits,
    current_run,
    tool,
)
from kedi_actors.testing import ScriptedModel, call
from tests.actors.tools import Block, Park, scripted, settle, worker
from tests.api.profiles import after, delegate, echo, forever
from tests.conformance.recorder import Recorder


async def ask(session, message):
    assert (await session.send(message)).status == "queued"
    return (await session.reply()).output


def with_researcher(*steps, researcher, **options):
    model, park = ScriptedModel(*steps), Park()
    child = Profile("researcher", model=ScriptedModel(*researcher), tools=[park.tool])
    chat = Profile("chat", model=model, subagents=["researcher"], tools=[Park().tool], **options)
    return scripted(chat, child), model, park


RESEARCH = delegate("researcher", background=True)


async def test_a_session_has_any_number_of_turns_each_with_its_own_limits():
    model, events = ScriptedModel(echo), Recorder()
    runtime = scripted(Profile("chat", model=model, limits=SubagentUsageLimits(request_limit=1)))
    with events.listening():
        async with runtime.subagents() as agents:
            session = await agents.session("chat")
            assert [await ask(session, f"Turn {n}.") for n in range(120)][-1] == "Turn 119."
            assert (session.status, runtime.statistics().tasks) == ("idle", ())
    assert (session.status, len(session.transcript), session.usage.requests) == ("closed", 240, 120)
    assert events.states(session) == ["started", "completed"]
    assert events.inputs(session) == [["admitted", "delivered"]] * 120
    with pytest.raises(ScopeClosed):
        await session.reply()
    assert (await session.send("Hello?")).reason == "task_finished"


def test_it_works_under_asyncio():
    async def main():
        async with worker(echo)[0].subagents() as agents:
            session = await agents.session("worker")
            return [await ask(session, "One."), await ask(session, "Two.")]

    assert asyncio.run(main()) == ["One.", "Two."]


async def test_input_steers_or_redirects_a_turn_and_an_idle_interrupt_begins_one(autojump_clock):
    park = Park()
    runtime, model = worker(after(1, "Draft."), echo, call("park"), echo, echo, tools=[park.tool])
    async with runtime.subagents() as agents:
        session = await agents.session("worker")
        await session.send("Write.")
        await model.received(1)
        assert await ask(session, "Shorter.") == "Shorter."
        await session.send("Search.")
        await settle()
        assert (await session.send("Never mind.", interrupt=True)).status == "interrupt_requested"
        assert ((await session.reply()).output, park.running) == ("Never mind.", 0)
        assert (await session.send("Hello.", interrupt=True)).status == "queued"
        assert (await session.reply()).output == "Hello."


async def test_a_send_at_any_step_of_a_turns_end_is_answered_once():
    for delay in range(25):
        runtime, model = worker(echo)
        async with runtime.subagents() as agents:
            session = await agents.session("worker")
            await session.send("First.")
            for _ in range(delay):
                await trio.lowlevel.checkpoint()
            await session.send("Second.", interrupt=delay % 2 == 0)
            while (await session.reply()).output != "Second.":
                pass
        assert model.requests[-1].user_texts == ["First.", "Second."]


async def test_stop_ends_only_the_turn_and_keeps_what_it_finished():
    @tool(risk="read_only")
    async def count():
        return "seven"

    park, stopped = Park(), []
    runtime, model = worker([call("count"), call("park")], echo, tools=[count, park.tool])

    async def wait_for_reply():
        with pytest.raises(SubagentCancelled) as caught:
            await session.reply()
        stopped.append(caught.value)

    async with runtime.subagents() as agents, trio.open_nursery() as nursery:
        session = await agents.session("worker")
        await session.send("Count.")
        nursery.start_soon(wait_for_reply)
        await settle()
        await session.send("Unread.")
        assert (await session.stop(), park.running, await session.stop()) == (True, 0, False)
        await settle()
        assert (session.status, len(model.requests), len(stopped)) == ("idle", 1, 1)
        assert await ask(session, "Go on.") == "Go on."
    assert model.requests[1].results[0].text == "seven"
    assert model.requests[1].user_texts[-2:] == ["Unread.", "Go on."]


@pytest.mark.parametrize(
    ("step", "failure"), [(OSError("no route"), SubagentFailed), (forever, SubagentTimeout)]
)
async def test_a_failed_turn_is_raised_once_and_the_session_goes_on(step, failure, autojump_clock):
    async with scripted(
        Profile("a", model=ScriptedModel(step, echo), timeout=5)
    ).subagents() as agents:
        session = await agents.session("a")
        await trio.sleep(60)
        with pytest.raises(failure):
            await ask(session, "One.")
        assert await ask(session, "Two.") == "Two."


async def test_the_turn_after_a_straggler_waits_for_it(mock_clock):
    block = Block()
    runtime, model = worker(call("block"), echo, tools=[block.tool])
    async with runtime.subagents() as agents:
        session = await agents.session("worker")
        await session.send("One.")
        await block.started.wait()
        await session.send("Two.", interrupt=True)
        mock_clock.jump(5)
        with pytest.raises(CleanupTimeout):
            await session.reply()
        await settle()
        assert len(model.requests) == 1
        block.release.set()
        assert (await session.reply()).output == "Two."
    assert model.requests[1].results[0].text == "the thread's result"


async def test_a_background_child_outlives_turns_and_its_news_begins_one(autojump_clock):
    steps = [after(5, call("send_parent_message", message="Halfway.")), after(5, "Found it.")]
    runtime, _, _ = with_researcher(RESEARCH, "Started.", call("park"), echo, researcher=steps)
    async with runtime.subagents() as agents:
        session = await agents.session("chat")
        assert await ask(session, "Research.") == "Started."
        await session.send("Meanwhile.")
        await settle()
        await session.stop()
        assert "Halfway." in (await session.reply()).output
        assert "Found it." in (await session.reply()).output
        assert (trio.current_time(), session.status) == (10, "idle")


async def test_only_its_owners_input_renews_its_limits(autojump_clock):
    def restless(request):
        return "Started." if request.messages[-1].kind == "result" else RESEARCH

    limits = SubagentUsageLimits(request_limit=6)
    runtime, model, _ = with_researcher(restless, researcher=[after(1, "More.")], limits=limits)
    async with runtime.subagents() as agents:
        session = await agents.session("chat")
        for _ in range(2):
            await session.send("Go.")
            with pytest.raises(BudgetExceeded):
                while (await session.reply()).usage.requests <= 3:
                    pass
            await trio.sleep(100)
            assert session.status == "idle"
    assert len(model.requests) == 12


@pytest.mark.parametrize("keep", [False, True])
async def test_a_redirect_stops_an_earlier_turns_children_unless_it_keeps_them(keep):
    runtime, _, park = with_researcher(
        RESEARCH, "Started.", forever, echo, researcher=[call("park")]
    )
    async with runtime.subagents() as agents:
        session = await agents.session("chat")
        await ask(session, "Research.")
        await session.send("Think.")
        await settle()
        await session.send("Stop thinking.", interrupt=True, keep_children=keep)
        await session.reply()
        assert park.running == keep
    assert park.running == 0


async def test_stop_ends_a_child_that_the_turn_was_waiting_for():
    runtime, _, park = with_researcher(delegate("researcher"), researcher=[call("park")])
    async with runtime.subagents() as agents:
        session = await agents.session("chat")
        await session.send("Research.")
        await settle()
        await session.stop()
        await settle()
        assert (park.entered, park.running, session.status) == (1, 0, "idle")


async def test_a_key_finds_the_open_session_and_after_a_restart_the_stored_one(tmp_path):
    def runtime():
        model = ScriptedModel(lambda request: " ".join(request.user_texts))
        return KediRuntime([Profile("chat")], model=model, subagent_state_path=tmp_path / "s.json")

    async with runtime().subagents(owner="ada") as agents:
        session = await agents.session("chat", key="1")
        assert session == await agents.session("chat", key="1") != await agents.session("chat")
        await ask(session, "One.")
        await session.close()
        assert await ask(await agents.session("chat", key="1"), "Two.") == "One. Two."
        assert agents.tasks() == []
    for owner, key, heard in [
        ("ada", "1", "One. Two. Hi."),
        ("ada", "2", "Hi."),
        ("bo", "1", "Hi."),
    ]:
        async with runtime().subagents(owner=owner) as agents:
            assert await ask(await agents.session("chat", key=key), "Hi.") == heard
    await runtime().forget("ada")
    async with runtime().subagents(owner="ada") as agents:
        assert len((await agents.session("chat", key="1")).transcript) == 0


async def test_a_session_that_a_tool_opens_falls_with_its_attempt():
    inner, _, park = with_researcher(RESEARCH, "Started.", researcher=[call("park")])

    @tool(risk="read_only")
    async def consult():
        with trio.CancelScope(shield=True):
            async with inner.subagents() as agents:
                await ask(session := await agents.session("chat"), "Research.")
                with pytest.raises(ScopeClosed):
                    await session.reply()

    runtime, _ = worker(call("consult"), "Done.", tools=[consult])
    async with runtime.subagents() as agents:
        job = await agents.start("worker", "Work.")
        await settle()
        await job.send("Stop.", interrupt=True)
        await job.wait()
    assert (park.entered, park.running) == (1, 0)


async def test_a_session_is_refused_below_a_parent():
    runtime, _, _ = with_researcher(researcher=[])
    async with runtime.subagents("chat") as agents:
        with pytest.raises(ProfileError, match="has no parent"):
            await agents.session("researcher")


async def test_deps_reach_every_descendants_tools_and_no_model_or_file(tmp_path):
    seen, secret = [], {"database": "hunter2"}

    @tool(risk="read_only")
    def peek():
        seen.append(current_run().deps)
        return repr(current_run())

    lead = ScriptedModel([call("peek"), delegate("child")], "Done.", call("peek"), "Done.")
    runtime = scripted(
        Profile("lead", model=lead, tools=[peek], subagents=["child"]),
        Profile("child", model=ScriptedModel(call("peek"), "Done."), tools=[peek]),
        subagent_state_path=tmp_path / "state.json",
    )
    async with runtime.subagents() as agents:
        await (job := await agents.start("lead", "Go.", deps=secret)).wait()
        await (await job.follow_up("Again.")).wait()
        await ask(await agents.session("child", deps=secret), "Go.")
    await runtime.run("child", "Go.")
    assert [each is secret for each in seen] == [True] * 4 + [False]
    assert "hunter2" not in repr(lead.requests) + json.dumps((tmp_path / "state.json").read_text())


async def test_a_mailbox_that_is_full_after_a_stop_does_not_shut_the_owner_out():
    async with worker(forever, echo)[0].subagents() as agents:
        session = await agents.session("worker")
        await session.send("Think.")
        await settle()
        for number in range(32):
            await session.send(f"Note {number}.")
        await session.stop()
        assert (await session.send("Hello?")).reason == "queue_full"
        assert (await session.reply()).output == "Note 31."
        assert await ask(session, "Hello?") == "Hello?"


async def test_a_tool_cannot_wait_for_its_own_turns_reply():
    @tool(risk="read_only")
    async def listen():
        await session.reply()

    runtime, _ = worker(call("listen"), lambda request: request.results[0].text, tools=[listen])
    async with runtime.subagents() as agents:
        session = await agents.session("worker")
        assert "its own turn's reply" in await ask(session, "Go.")


@pytest.mark.parametrize("key", ["1", None])
async def test_an_owner_is_not_forgotten_while_a_session_could_store_it_again(key, tmp_path):
    runtime = scripted(Profile("a", model=ScriptedModel(echo)), subagent_state_path=tmp_path / "s")
    async with runtime.subagents(owner="ada") as agents:
        await ask(session := await agents.session("a", key=key), "A secret.")
        with pytest.raises(StateError, match="open session"):
            await runtime.forget("ada")
        await session.close()
        await runtime.forget("ada")
        assert len((await agents.session("a", key=key)).transcript) == 0


async def test_a_stream_can_end_with_the_turn_however_that_ends():
    async with worker("One.", OSError("no route"), forever)[0].subagents() as agents:
        session = await agents.session("worker", stream=True)
        early = session.stream()
        for expected in (["One."], []):
            await session.send("Go.")
            assert [delta.text async for delta in session.stream(until_idle=True)] == expected
        await session.send("Go.")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(session.stop)
            assert [delta async for delta in session.stream(until_idle=True)] == []
    assert [delta.text async for delta in early] == ["One."]


async def test_news_that_comes_after_a_limit_was_passed_waits_for_the_owner(autojump_clock):
    limits = SubagentUsageLimits(request_limit=2)
    runtime, model, _ = with_researcher(
        [RESEARCH] * 2, call("list_subagents"), echo, researcher=[after(1, "Found.")], limits=limits
    )
    async with runtime.subagents() as agents:
        session = await agents.session("chat")
        with pytest.raises(BudgetExceeded):
            await ask(session, "Go.")
        await trio.sleep(10)
        assert await ask(session, "Well?") == "Well?"
    assert "\n".join(model.requests[-1].user_texts).count("Found.") == 2
