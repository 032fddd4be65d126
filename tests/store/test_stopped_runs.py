"""What a stopped or lost run had finished is stored, and it can be resumed after a restart."""

import gc
import re
import shutil
import weakref

import pytest
import trio

from kedi_actors import (
    BudgetExceeded,
    CleanupTimeout,
    InvalidResult,
    Profile,
    RunBudget,
    RunLost,
    SubagentCancelled,
    tool,
)
from kedi_actors.store import file, writer
from kedi_actors.testing import ScriptedModel, call, result
from tests.actors.tools import Block, Park, scripted, settle, stragglers_gone, worker
from tests.api.profiles import agent, delegate, on_run, team
from tests.store.fixtures import App


@tool(risk="read_only", library="trio")
async def refund():
    return "Refunded."


async def until_stored(path, words):
    with trio.fail_after(10):
        while not (path.exists() and words in path.read_text()):  # noqa: ASYNC110
            await trio.sleep(0.005)


def outcomes(transcript):
    return [(each.tool_name, each.status) for each in transcript.results]


@pytest.mark.parametrize("ending", [SubagentCancelled, RunLost])
async def test_finished_work_outlasts_a_restart_and_is_not_repeated(path, ending, monkeypatch):
    monkeypatch.setattr(writer, "PROGRESS_SECONDS", 0.01)
    copy, tools = path.with_name("copy.json"), [refund, Park().tool]
    runtime, _ = worker(call("refund"), call("park"), tools=tools, subagent_state_path=path)
    async with runtime.subagents(owner="k", fail_closed=False) as agents:
        await agents.start("worker", "Refund it.", output_type=set[int])
        await until_stored(path, '"park"')
        shutil.copy(path, copy)

    state = copy if ending is RunLost else path
    runtime, model = worker(lambda request: result([7]), tools=tools, subagent_state_path=state)
    async with runtime.subagents(owner="k") as agents:
        [job] = agents.tasks()
        with pytest.raises(ending) as caught:
            await job.wait()
        done = await (await job.resume()).wait()

    assert outcomes(caught.value.transcript) == [("refund", "completed"), ("park", "cut_off")]
    assert model.requests[0].results[0].text == "Refunded."
    assert done.output == [7]
    async with runtime.subagents(owner="k") as agents:
        first, second = agents.tasks()
        with pytest.raises(ending) as again:
            await first.wait()
        assert again.value.transcript == caught.value.transcript
        assert await second.wait() == done


async def test_a_task_that_no_request_had_carried_is_delivered_by_a_resume(path):
    async with App(path).scope(fail_closed=False) as agents:
        job = await agents.start("counter", "Count.")
        await job.cancel()
    async with App(path).scope() as agents:
        done = await (await agents.tasks()[0].resume()).wait()
    assert (done.transcript[0].text, done.output) == ("Count.", {1, 2})


async def leave_a_straggler(path):
    block = Block()
    runtime, model = worker(
        call("block"), "Done.", tools=[block.tool], subagent_state_path=path, cleanup_timeout=0.01
    )
    async with runtime.subagents(owner="k") as agents:
        job = await agents.start("worker", "Go.")
        await block.started.wait()
        await job.cancel()
        with pytest.raises(CleanupTimeout):
            await job.wait()
    return runtime, model, block


async def test_a_result_that_comes_after_the_last_scope_is_stored(path):
    runtime, _, block = await leave_a_straggler(path)
    block.release.set()
    await until_stored(path, "the thread's result")
    async with runtime.subagents(owner="k") as agents:
        assert outcomes(agents.tasks()[0].transcript) == [("block", "completed")]


async def test_a_late_result_is_added_to_what_another_runtime_has_done_since(path):
    runtime, _, block = await leave_a_straggler(path)
    other, _ = worker(lambda request: "Gave up.", subagent_state_path=path)
    async with other.subagents(owner="k") as agents:
        await (await agents.tasks()[0].resume()).wait()
    block.release.set()
    await until_stored(path, "the thread's result")
    async with runtime.subagents(owner="k") as agents:
        last = agents.tasks()[1]
        assert (await last.wait()).output == "Gave up."
        assert outcomes(last.transcript) == [("block", "completed")]


async def test_a_resume_in_a_later_scope_waits_for_the_straggler(path):
    runtime, model, block = await leave_a_straggler(path)
    gc.collect()
    async with runtime.subagents(owner="k") as agents:
        job = await agents.tasks()[0].resume()
        await settle()
        assert job.status == "pending"
        block.release.set()
        await job.wait()
    assert model.requests[-1].results[0].text == "the thread's result"


async def test_a_late_result_does_not_bring_back_what_was_forgotten(path):
    runtime, _, block = await leave_a_straggler(path)
    async with runtime:
        await runtime.forget("k")
        block.release.set()
        await stragglers_gone(runtime)
    assert list(file.read(path)) == []


async def test_restore_takes_the_type_that_was_given_to_start(path):
    async with App(path).scope() as agents:
        typed = await (await agents.start("counter", "Count.", output_type=tuple[int, int])).wait()
        plain = await (await agents.start("echo", "One.")).wait()
    async with App(path).scope() as agents:
        assert (await agents.tasks()[0].wait()).output == [1, 2]
        job = await agents.restore(typed.run_id, output_type=tuple[int, int])
        assert await job.wait() == typed
        for run_id in (typed.run_id, plain.run_id):
            with pytest.raises(InvalidResult, match="doesn't fit that output_type"):
                await agents.restore(run_id, output_type=bool)


async def test_an_open_store_keeps_no_conversation_that_nobody_holds(path):
    app = App(path)
    async with app.runtime:
        async with app.scope() as agents:
            await (job := await agents.start("echo", "One.")).wait()
            conversation = weakref.ref(job._run.conversation)
        del job, agents
        gc.collect()
        assert conversation() is None


async def test_after_a_restart_a_parent_pages_through_its_own_stopped_child_only(tmp_path):
    def scope(*steps):
        middle = Profile("middle", model=ScriptedModel(*steps), subagents=["leaf"])
        leaf = Profile("leaf", model=park_model, tools=[park.tool])
        profiles = Profile("top", subagents=["middle"]), middle, leaf
        runtime = scripted(*profiles, subagent_state_path=tmp_path / "state.json")
        return runtime.subagents("top", owner="ann", fail_closed=False)

    park, park_model = Park(), ScriptedModel(call("park"))
    async with scope(call("delegate_task", subagent="leaf", task="Dig.")) as agents:
        job = await agents.start("middle", "Go.")
        await park_model.received(1)
        await job.cancel()
    [leaf_id] = re.findall(r"started (run_\w+)", str(job.transcript))
    async with scope(call("read_subagent_result", run_id=leaf_id), "Read.") as agents:
        resumed, stranger = await agents.tasks()[0].resume(), await agents.start("middle", leaf_id)
        assert "Dig." in (await resumed.wait()).transcript.results[-1].text
        assert "not_authorized" in (await stranger.wait()).transcript.results[-1].text


async def test_a_copy_of_a_parent_can_read_its_child_but_not_take_it_over(tmp_path):
    def lead(request):
        steps = [delegate("leaf"), "Done."]
        if "Fork." in request.user_texts:
            steps[1:1] = on_run("read_subagent_result"), on_run("continue_subagent", task="More.")
        step = steps[len(request.results)]
        return step(request) if callable(step) else step

    runtime, _ = team(agent("leaf", "Dug."), steps=[lead], subagent_state_path=tmp_path / "s.json")
    first = await runtime.run("lead", "Go.")
    fork = await runtime.run("lead", "Fork.", history=first.transcript)

    _, read, continued = fork.transcript.results
    assert "Dug." in read.text
    assert "not_authorized" in continued.text


async def test_an_error_names_the_limit_that_ran_out_also_after_a_restart(path):
    options = {"subagent_state_path": path, "run_budget": RunBudget(tool_calls_limit=1)}
    runtime, _ = worker([call("refund"), call("refund")], tools=[refund], **options)
    with pytest.raises(BudgetExceeded) as first:
        await runtime.run("worker", "Refund both.")
    async with worker(**options)[0].subagents() as agents:
        with pytest.raises(BudgetExceeded) as again:
            await (await agents.restore(first.value.run_id)).wait()
    assert first.value.limit == again.value.limit == "tool_calls_limit"
