"""What a run tells its observers."""

import pytest
import trio

from kedi_actors import (
    AgentInputEvent,
    AgentMessageEvent,
    AgentRunStateEvent,
    AgentToolEvent,
    Profile,
    ProfileError,
    SubagentFailed,
    SubagentTimeout,
    observe_agent_events,
    tool,
)
from kedi_actors.testing import ScriptedModel, call, result, tokens
from tests.actors.tools import Park, chain, scripted, settle, worker


@tool(risk="read_only")
async def look():
    return "Nothing there."


def story(events):
    return [
        f"{event.phase}: {event.content}" if isinstance(event, AgentMessageEvent) else event.state
        for event in events
        if not isinstance(event, AgentInputEvent)
    ]


async def test_a_run_starts_comments_answers_and_completes():
    runtime, _ = worker(["Let me look.", call("look")], ["All clear.", tokens(3, 4)], tools=[look])
    with observe_agent_events((events := []).append):
        done = await runtime.run("worker", "Check.")

    assert story(events) == [
        "started",
        "commentary: Let me look.",
        "final: All clear.",
        "completed",
    ]
    assert [event.sequence for event in events] == list(range(1, len(events) + 1))
    assert {(e.run_id, e.parent_run_id, e.adapter, e.subagent, e.revision) for e in events} == {
        (done.run_id, None, "scripted", "worker", 0)
    }
    assert (events[0].usage, events[-1].usage) == (None, done.usage)


async def test_a_structured_result_gets_no_invented_final():
    runtime, _ = worker(result(3))
    with observe_agent_events((events := []).append):
        await runtime.run("worker", "Count.", output_type=int)

    assert story(events) == ["started", "completed"]


async def test_an_answer_overtaken_by_input_becomes_commentary():
    sent = trio.Event()

    async def first(request):
        await sent.wait()
        return "First thoughts."

    runtime, model = worker(first, "Second thoughts.")
    with observe_agent_events((events := []).append):
        async with runtime.subagents() as agents:
            job = await agents.start("worker", "Think.")
            await model.received(1)
            await job.send("Think again.")
            sent.set()
            await job.wait()

    assert story(events)[1:3] == ["commentary: First thoughts.", "final: Second thoughts."]


async def test_a_superseded_attempt_publishes_nothing_and_the_run_starts_and_ends_once():
    redirected = trio.Event()

    async def stale(request):
        with trio.CancelScope(shield=True):
            await redirected.wait()
        return "The stale answer."

    runtime, _ = worker(stale, "The fresh answer.")
    with observe_agent_events((events := []).append):
        async with runtime.subagents() as agents:
            job = await agents.start("worker", "Think.")
            await settle()
            await job.send("Change course.", interrupt=True)
            redirected.set()
            await job.wait()

    assert story(events) == ["started", "final: The fresh answer.", "completed"]
    assert (events[0].revision, events[-1].revision) == (0, 1)


async def test_a_failure_and_a_timeout_both_end_in_failed(autojump_clock):
    runtime = scripted(
        Profile("broken", model=ScriptedModel(OSError("down"))),
        Profile("slow", model=ScriptedModel(call("park")), tools=[Park().tool], timeout=1),
    )
    for profile, error in (("broken", SubagentFailed), ("slow", SubagentTimeout)):
        with observe_agent_events((events := []).append), pytest.raises(error):
            await runtime.run(profile, "Try.")
        assert story(events) == ["started", "failed"]


async def test_cancelling_mid_tool_ends_every_run_once_children_first(autojump_clock):
    runtime = scripted(*chain(3, tools=[Park().tool], bottom=[call("park")]))
    with observe_agent_events((events := []).append), trio.move_on_after(1):
        await runtime.run("level1", "Dig.")

    runs = [event for event in events if isinstance(event, AgentRunStateEvent)]
    assert [(event.subagent[-1], event.state) for event in runs] == [
        *((level, "started") for level in "123"),
        *((level, "cancelled") for level in "321"),
    ]
    assert [event.parent_run_id for event in runs[:3]] == [None, runs[0].run_id, runs[1].run_id]


async def test_a_scope_with_a_parent_profile_is_the_run_above_its_tasks():
    runtime = scripted(
        Profile("boss", subagents=["worker"]), Profile("worker", model=ScriptedModel("Done."))
    )
    with observe_agent_events((events := []).append):
        async with runtime.subagents(parent="boss") as agents:
            await (await agents.start("worker", "Work.")).wait()

    first, child, last = events[0], events[1], events[-1]
    assert (first.adapter, first.subagent, first.parent_run_id) == ("host", "boss", None)
    assert child.parent_run_id == first.run_id == last.run_id
    assert (last.state, last.usage.requests) == ("completed", 1)


async def test_input_is_reported_admitted_and_then_delivered_or_not():
    runtime, _ = worker(call("park"), call("park"), tools=[Park().tool])
    with observe_agent_events((events := []).append):
        async with runtime.subagents(fail_closed=False) as agents:
            job = await agents.start("worker", "Work.")
            await settle()
            read = await job.send("This is read.", interrupt=True)
            await settle()
            unread = await job.send("This never is.")

    inputs = [(e.message_id, e.state) for e in events if isinstance(e, AgentInputEvent)]
    task_id = inputs[0][0]
    assert inputs == [
        (task_id, "admitted"),
        (task_id, "delivered"),
        (read.message_id, "admitted"),
        (read.message_id, "delivered"),
        (unread.message_id, "admitted"),
        (unread.message_id, "undelivered"),
    ]


async def test_only_an_observer_that_asks_gets_tool_events(autojump_clock):
    batch = [call("look"), call("missing"), call("park")]
    runtime, _ = worker(batch, tools=[look, Park().tool])
    with (
        observe_agent_events((plain := []).append),
        observe_agent_events((detailed := []).append, tools=True),
        trio.move_on_after(1),
    ):
        await runtime.run("worker", "Work.")

    tools = [event for event in detailed if isinstance(event, AgentToolEvent)]
    assert [event.state for event in tools[:3]] == ["started"] * 3
    assert {event.tool_name: event.state for event in tools[3:]} == {
        "look": "completed",
        "missing": "failed",
        "park": "cancelled",
    }
    assert plain == [event for event in detailed if event not in tools]


async def test_a_long_message_comes_whole_in_segments():
    answer = "żółw 🐢 " * 20_000
    runtime, _ = worker(answer)
    with observe_agent_events((events := []).append):
        await runtime.run("worker", "Go on at length.")

    segments = [event for event in events if isinstance(event, AgentMessageEvent)]
    assert "".join(segment.content for segment in segments) == answer
    assert max(len(segment.content.encode()) for segment in segments) <= 32 * 1024
    assert [(s.message_id, s.segment_index, s.segment_count) for s in segments] == [
        (segments[0].message_id, index, 8) for index in range(8)
    ]


async def test_a_run_keeps_the_observers_that_it_started_with():
    runtime, _ = worker(call("park"), tools=[Park().tool])
    async with runtime.subagents(fail_closed=False) as agents:
        before = await agents.start("worker", "Work.")
        with observe_agent_events((events := []).append):
            during = await agents.start("worker", "Work.")
            await before.cancel()
            await during.cancel()
        await agents.start("worker", "Work.")

    assert {event.run_id for event in events} == {during.run_id}


async def test_a_run_that_is_refused_still_starts_and_ends():
    with observe_agent_events((events := []).append), pytest.raises(ProfileError):
        await scripted(Profile("worker")).run("worker", "There is no model.")

    assert story(events) == ["started", "failed"]


async def test_observing_changes_no_request_and_no_result():
    async def run():
        runtime, model = worker(
            ["Let me look.", call("look")], [result(3), tokens(3)], tools=[look]
        )
        done = await runtime.run("worker", "Check.", output_type=int)
        asked = [
            repr((r.instructions, r.tools, r.output_schema, r.messages)) for r in model.requests
        ]
        return asked, done.output, done.usage, str(done.transcript)

    unobserved = await run()
    with observe_agent_events((events := []).append, tools=True):
        assert await run() == unobserved
    assert story(events)[-1] == "completed"
