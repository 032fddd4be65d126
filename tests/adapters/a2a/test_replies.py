import asyncio

import pytest
import trio.testing
from a2a.helpers import new_data_part, new_text_message
from a2a.types import Part

from kedi_actors import KediRuntime, Profile, SubagentFailed
from kedi_adapters import A2AAdapter
from kedi_adapters.a2a import discovery
from tests.adapters.a2a.fixtures import Scenario
from tests.conformance.backend import TRIO_ASYNCIO
from tests.conformance.fixtures import TASK, order
from tests.model_server import Hold

both_ways = pytest.mark.parametrize("streaming", [True, False], ids=["stream", "poll"])


def completes_with(agent, *artifacts, message=None):
    async def work(context, task):
        await agent.begin(context, task)
        for parts in artifacts:
            await task.add_artifact(parts)
        await task.complete(message and task.new_agent_message([Part(text=message)]))

    agent.work = work


@pytest.mark.parametrize(("binding", "version"), [("HTTP+JSON", "1.0"), ("JSONRPC", "0.3.0")])
async def test_rest_and_the_older_protocol_work_too(server, serve, binding, version):
    scenario = Scenario(server, A2AAdapter(serve(binding=binding, version=version).url))
    scenario.profile("reviewer", "It lacks auth.")
    assert (await scenario.run("reviewer")).output == "It lacks auth."


def test_it_works_alone_under_asyncio_from_the_url_of_its_card(agent):
    completes_with(agent, message="Fine.")
    adapter = A2AAdapter(f"{agent.url}/.well-known/agent-card.json")
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        assert runner.run(adapter.invoke(TASK)) == "Fine."
    assert [part.text for part in agent.messages[0].parts] == [TASK]


@both_ways
async def test_a_plain_message_is_an_answer_that_can_be_continued(scenario, agent):
    async def work(context, task):
        reply = new_text_message(await agent.think(context), context_id=context.context_id)
        await task.event_queue.enqueue_event(reply)

    agent.work = work
    script = scenario.profile("reviewer", "It lacks auth.", "Add a check.")
    async with scenario.running("reviewer") as job:
        assert (await job.wait()).output == "It lacks auth."
        result = await (await job.follow_up("Propose a fix.")).wait()
    assert (result.output, result.usage.requests) == ("Add a check.", 1)
    assert agent.messages[1].context_id == agent.messages[0].context_id
    assert script.requests[1].system.count("You are the reviewer.") == 1


async def test_an_agent_that_names_no_context_is_told_the_story_again(scenario, agent):
    async def work(context, task):
        await task.event_queue.enqueue_event(new_text_message(await agent.think(context)))

    agent.work = work
    script = scenario.profile("reviewer", "Seven.", '{"task_summary": "", "final_result": 7}')
    assert (await scenario.run("reviewer", output_type=int)).output == 7
    story = [TASK, "Seven.", "Repair it"]
    assert order(script.requests[1], *story) == story


async def test_a_context_survives_a_restart_but_is_not_given_to_another_agent(
    server, serve, agent, tmp_path
):
    script = server.script("You review.", "One.", "Two.", "Three.")

    async def turn(agent, task):
        profiles = [Profile("reviewer", adapter=A2AAdapter(agent.url), instructions="You review.")]
        runtime = KediRuntime(profiles, subagent_state_path=tmp_path / "state.json")
        async with runtime.subagents(owner="ticket") as agents:
            earlier = agents.tasks()
            job = await (earlier[-1].follow_up(task) if earlier else agents.start("reviewer", task))
            await job.wait()

    await turn(agent, "First?")
    await turn(agent, "Second?")
    await turn(other := serve(), "Third?")
    assert agent.messages[1].context_id == agent.messages[0].context_id
    assert other.messages[0].context_id != agent.messages[0].context_id
    assert order(script.requests[2], "One.", "Two.", "Third?") == ["One.", "Two.", "Third?"]


@both_ways
async def test_every_kind_of_part_is_accounted_for(scenario, agent):
    files = [Part(url="urn:report"), Part(raw="é".encode(), media_type="text/csv"), Part(raw=b"\0")]
    completes_with(agent, [Part(text="Counts:"), new_data_part({"n": [1, 1.5]})], files)
    scenario.profile("reviewer")
    assert (await scenario.run("reviewer")).output == (
        'Counts:\n{"n": [1, 1.5]}\n\nurn:report\né\n[A file of 1 bytes was left out: ""]'
    )


@pytest.mark.parametrize("data", [{"n": 1}, {"task_summary": "Counted.", "final_result": {"n": 1}}])
async def test_a_data_part_is_a_structured_result_with_its_integers_intact(scenario, agent, data):
    completes_with(agent, [new_data_part(data)], message="Counted.")
    scenario.profile("reviewer")
    result = await scenario.run("reviewer", final_schema={"required": ["n"]})
    assert (result.task_summary, repr(result.output)) == ("Counted.", "{'n': 1}")


async def test_a_structured_result_is_found_among_other_artifacts(scenario, agent):
    result = Part(text='{"task_summary": "Counted.", "final_result": 3}')
    completes_with(agent, [Part(text="My notes.")], [result], [Part(url="urn:report")])
    scenario.profile("reviewer")
    assert (await scenario.run("reviewer", output_type=int)).output == 3


@both_ways
@pytest.mark.parametrize(
    ("ending", "problem", "cancels"),
    [
        ("failed", "its task failed", 0),
        ("reject", "it rejected the task", 0),
        ("cancel", "cancelled there", 0),
        ("requires_input", "needs more input", 1),
        ("requires_auth", "needs authorization", 1),
    ],
)
async def test_a_task_that_does_not_complete_fails_and_is_not_left_waiting(
    scenario, agent, ending, problem, cancels
):
    async def work(context, task):
        await agent.begin(context, task)
        await getattr(task, ending)(task.new_agent_message([Part(text="Which branch?")]))

    agent.work = work
    scenario.profile("reviewer")
    with pytest.raises(SubagentFailed, match=rf'{problem}.*It said: "Which branch\?"$'):
        await scenario.run("reviewer")
    assert (len(agent.messages), len(agent.cancelled.values)) == (1, cancels)


async def test_a_quiet_stream_stays_open(scenario, agent, clock):
    # This bridge keeps asyncio's time on Trio's clock, on each Python that can run it.
    thinking = Hold("Fine.")
    scenario.profile("reviewer", thinking)
    async with scenario.scope(bridge=TRIO_ASYNCIO) as agents:
        job = await agents.start("reviewer", TASK)
        await thinking.reached()
        await trio.testing.wait_all_tasks_blocked()  # Sending has a time limit, unlike reading.
        clock.jump(500)
        await trio.testing.wait_all_tasks_blocked()
        thinking.release()
        assert (await job.wait()).output == "Fine."
    assert len(agent.headers) == 2  # The card and the stream, with no need to poll.


async def test_a_broken_stream_is_followed_by_polling_and_not_by_a_second_message(scenario, agent):
    async def gate(app, scope, receive, send):
        async def cut(message):
            await send(message)
            if message.get("body", b"").startswith(b"data:"):
                thinking.release()
                raise ConnectionAbortedError

        await app(scope, receive, cut)

    agent.gate, thinking = gate, Hold("Fine.")
    scenario.profile("reviewer", thinking)
    result = await scenario.run("reviewer")
    assert (result.output, result.usage.requests, len(agent.messages)) == ("Fine.", 1, 1)
    assert len(agent.headers) > 2


@both_ways
async def test_a_response_has_a_size_limit(scenario, agent, monkeypatch):
    monkeypatch.setattr(discovery, "RESPONSE_BYTES", 1 << 20)
    completes_with(agent, [Part(text="x" * (1 << 20))])
    scenario.profile("reviewer")
    with pytest.raises(SubagentFailed, match="over 1 MiB"):
        await scenario.run("reviewer")
