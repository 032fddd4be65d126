import asyncio

import pytest
import trio

from kedi_actors import (
    Profile,
    ProfileError,
    ScopeClosed,
    SubagentCancelled,
    SubagentFailed,
    SubagentTimeout,
)
from kedi_actors.testing import call
from tests.api.profiles import after, agent, echo, forever, scripted, team


async def test_a_handle_follows_its_task_to_a_result_that_never_changes(autojump_clock):
    worker = agent("worker", after(1, "Looks fine."))
    runtime, _ = team(worker)
    async with runtime.subagents(parent="lead") as agents:
        job = await agents.start("worker", task="Review it.")
        await worker.model.received(1)
        assert (job.status, job.revision, job.subagent) == ("running", 0, "worker")
        assert job.task_id == job.run_id
        assert agents.tasks() == [job]
        done = await job.wait()
        assert await job.wait() == done
    assert job.status == "completed"
    assert (done.run_id, done.subagent, done.usage.requests) == (job.run_id, "worker", 1)
    assert (done.task_summary, done.output) == ("Looks fine.", "Looks fine.")
    assert done.final_result is None


async def test_each_bad_ending_has_its_status_and_error_and_spares_the_siblings(autojump_clock):
    cause = OSError("no route")
    runtime, _ = team(
        agent("broken", cause),
        agent("slow", forever, timeout=3),
        agent("unwanted", forever),
        agent("steady", after(10, "Still here.")),
    )
    async with runtime.subagents("lead") as agents:
        *jobs, steady = [
            await agents.start(name, "Go.") for name in ("broken", "slow", "unwanted", "steady")
        ]
        await jobs[2].cancel()
        errors = []
        for job, kind in zip(
            jobs, (SubagentFailed, SubagentTimeout, SubagentCancelled), strict=True
        ):
            with pytest.raises(kind) as caught:
                await job.wait()
            errors.append(caught.value)
        assert (await steady.wait()).output == "Still here."
    assert [job.status for job in jobs] == ["failed", "timed_out", "cancelled"]
    assert [error.run_id for error in errors] == [job.run_id for job in jobs]
    assert errors[0].__cause__ is cause


async def test_only_the_first_cancel_of_a_live_task_changes_anything():
    async with scripted(agent("a", forever), agent("b", "Hi.")).subagents(
        fail_closed=False
    ) as agents:
        live, finished = await agents.start("a", "Go."), await agents.start("b", "Go.")
        await finished.wait()
        assert [await job.cancel() for job in (live, live, finished)] == [True, False, False]
        assert finished.status == "completed"


async def test_giving_up_on_a_wait_leaves_the_task_running(autojump_clock):
    async with scripted(agent("a", after(5, "Late."))).subagents() as agents:
        job = await agents.start("a", "Go.")
        with trio.move_on_after(1):
            await job.wait()
        assert job.status == "running"
        assert (await job.wait()).output == "Late."


async def test_nothing_of_a_scope_works_after_it():
    async with scripted(agent("a", "Hi.")).subagents() as agents:
        job = await agents.start("a", "Go.")
        await job.wait()
    for use in (
        job.wait,
        job.cancel,
        job.stream,
        lambda: job.send("More."),
        lambda: job.follow_up("More."),
        lambda: agents.start("a", "Go."),
        agents.receive_messages,
        agents.tasks,
        lambda: agents.as_completed([job]),
    ):
        with pytest.raises(ScopeClosed, match="inside its `async with` block"):
            await use()


async def test_an_exception_in_the_body_comes_out_unchanged_with_the_work_cancelled():
    mine = KeyError("mine")
    with pytest.raises(KeyError) as caught:
        async with scripted(agent("a", forever)).subagents() as agents:
            job = await agents.start("a", "Go.")
            raise mine
    assert caught.value is mine
    assert mine.__context__ is None
    assert job.status == "cancelled"


async def test_an_exception_in_the_body_survives_a_cancellation_from_outside():
    with pytest.raises(KeyError), trio.CancelScope() as outside:
        async with scripted(agent("a", forever)).subagents() as agents:
            await agents.start("a", "Go.")
            outside.cancel()
            raise KeyError("mine")


@pytest.mark.parametrize(
    ("profile", "task", "options", "complaint"),
    [
        ("wroker", "Go.", {}, "Did you mean 'worker'"),
        ("lead", "Go.", {}, "not a subagent of 'lead'. Add it to that profile's subagents"),
        (Profile("worker"), "Go.", {}, "Pass its name, 'worker'"),
        ("worker", " \n", {}, "isn't blank"),
        ("Review it.", "worker", {}, "'worker', first and its task second"),
        ("worker", "Go.", {"final_schema": int}, "is a class.*as output_type"),
        ("worker", None, {}, "must be text"),
        ("worker", "x" * (4 * 1024 * 1024 + 1), {}, "tool that reads the material"),
        ("worker", "Go.", {"final_schema": {"type": "strng"}}, "final_schema"),
        ("worker", "Go.", {"final_schema": {}, "output_type": int}, "only one"),
    ],
    ids=lambda value: str(value)[:12],
)
async def test_a_refused_start_says_why_and_costs_nothing(profile, task, options, complaint):
    runtime, _ = team(agent("worker", "Hi."), lead={"max_agents": 1})
    async with runtime.subagents("lead") as agents:
        with pytest.raises(ProfileError, match=complaint):
            await agents.start(profile, task, **options)
        assert agents.tasks() == []
        assert (await (await agents.start("worker", "Go.")).wait()).output == "Hi."


async def test_an_unknown_parent_or_root_is_refused():
    runtime, _ = team(agent("worker"))
    with pytest.raises(ProfileError, match="Did you mean 'lead'"):
        async with runtime.subagents("laed"):
            pass
    with pytest.raises(ProfileError, match="Choose from: lead, worker"):
        await runtime.run("nobody", "Go.")


async def test_a_task_with_an_undecodable_file_name_reaches_the_model_as_valid_text():
    done = await scripted(agent("a", echo)).run("a", "Read caf\udce9.txt")
    assert done.output == r"Read caf\udce9.txt"


def test_the_whole_surface_works_from_asyncio():
    async def main():
        told = asyncio.Event()

        async def listen(request):
            await told.wait()
            return "Listening."

        worker = agent("worker", call("send_parent_message", message="Hello."), listen, echo)
        runtime, _ = team(worker)
        async with runtime, runtime.subagents("lead") as agents:
            job = await agents.start("worker", "Go.")
            [message] = await agents.receive_messages(wait=True)
            await worker.model.received(2)
            receipt = await job.send("More.")
            told.set()
            [first] = [await done.wait() async for done in agents.as_completed([job])]
            second = await (await job.follow_up("Again.")).wait()
            return message.message, receipt.status, first.output, second.output, await job.cancel()

    assert asyncio.run(main()) == ("Hello.", "queued", "More.", "Again.", False)
