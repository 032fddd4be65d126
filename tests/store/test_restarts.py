import asyncio
import json
import shutil
from pathlib import Path
from typing import Annotated

import pydantic
import pytest
import trio

from kedi_actors import (
    BudgetExceeded,
    Profile,
    RunLost,
    StateError,
    SubagentCancelled,
    SubagentError,
    SubagentFailed,
)
from kedi_actors.testing import ScriptedAdapter, ScriptedModel, call, result
from kedi_adapters import DirectAdapter, PydanticAdapter
from tests.actors.tools import scripted
from tests.store.fixtures import App, stored_runs


async def test_outcomes_come_back_and_owe_no_observation(path):
    async with App(path).scope(fail_closed=False) as agents:
        text, typed, _, _ = [
            await agents.start(name, "One.") for name in ("echo", "counter", "broken", "idler")
        ]
        before = [await text.wait(), await typed.wait()]

    async with App(path).scope() as agents:
        assert len(agents.tasks()) == 4
    async with App(path).scope() as agents:
        jobs = {job.subagent: job for job in agents.tasks()}
        assert [await jobs["echo"].wait(), await jobs["counter"].wait()] == before
        assert before[1].output == {1, 2}
        with pytest.raises(SubagentFailed, match="the line is down") as caught:
            await jobs["broken"].wait()
        assert caught.value.run_id == jobs["broken"].run_id
        with pytest.raises(SubagentCancelled):
            await jobs["idler"].wait()
        assert (await jobs["echo"].send("Hello?")).reason == "task_finished"
        assert not await jobs["echo"].cancel()


async def test_work_in_flight_comes_back_as_lost(path, tmp_path):
    async with App(path).scope(fail_closed=False) as agents:
        idler = await agents.start("idler", "Linger.")
        await (await agents.start("echo", "One.")).wait()
        shutil.copy(path, tmp_path / "at-the-crash.json")

    async with App(tmp_path / "at-the-crash.json").scope() as agents:
        job = await agents.restore(idler.run_id)
        with pytest.raises(InterruptedError) as caught:
            await job.wait()
    assert (type(caught.value), caught.value.run_id, job.status) == (RunLost, job.run_id, "failed")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (ScriptedAdapter, ScriptedAdapter),
        (ScriptedAdapter, DirectAdapter),
        (DirectAdapter, PydanticAdapter),
    ],
)
async def test_a_conversation_continues_on_any_adapter(path, before, after):
    await App(path, adapter=before()).complete("One.")
    for task, heard in (("Two.", "One. / Two."), ("Three.", "One. / Two. / Three.")):
        async with App(path, adapter=after()).scope() as agents:
            assert (await (await agents.tasks()[-1].follow_up(task)).wait()).output == heard


async def test_the_rules_of_continuation_outlast_restarts(path):
    await App(path).complete()
    for _ in range(7):
        async with App(path).scope() as agents:
            await (await agents.tasks()[-1].follow_up("More.")).wait()
    async with App(path).scope() as agents:
        with pytest.raises(SubagentError, match="only the latest"):
            await agents.tasks()[0].follow_up("More.")
        with pytest.raises(BudgetExceeded, match="all 8 turns"):
            await agents.tasks()[-1].follow_up("More.")


async def test_two_scopes_cannot_fork_one_conversation(path):
    app = App(path)
    await app.complete()
    async with app.scope() as first, app.scope() as second:
        await (await first.tasks()[0].follow_up("Left.")).wait()
        with pytest.raises(SubagentError, match="only the latest"):
            await second.tasks()[0].follow_up("Right.")


@pytest.mark.parametrize("other", [{"owner": "ticket-8"}, {"owner": None}, {"parent": "rival"}])
async def test_a_run_belongs_to_its_parent_and_key(path, other):
    done = await App(path).complete()
    async with App(path).scope(**other) as agents:
        assert agents.tasks() == []
        with pytest.raises(SubagentError, match="not_authorized"):
            await agents.restore(done.run_id)


async def test_a_run_with_no_key_is_listed_to_nobody_until_it_is_restored(path):
    done = await App(path).complete(owner=None)
    async with App(path).scope(owner=None) as agents:
        assert agents.tasks() == []
        job = await agents.restore(done.run_id)
        assert agents.tasks() == [job] == [await agents.restore(done.run_id)]
        assert (await (await job.follow_up("Two.")).wait()).output == "One. / Two."


async def test_a_model_finds_and_continues_what_it_delegated_under_the_same_key(path):
    def go_on(request):
        runs = json.loads(request.results[0].text)["runs"]
        return call("continue_subagent", run_id=runs[0]["run_id"], task="Two.") if runs else "None."

    first = ScriptedModel(call("delegate_task", subagent="echo", task="One."), "Done.")
    await App(path, lead=first).runtime.run("lead", "Begin.", owner="ticket-7")
    later = ScriptedModel(call("list_subagents"), go_on, lambda request: request.results[1].text)
    runtime = App(path, lead=later).runtime
    assert (await runtime.run("lead", "Go on.", owner="ticket-8")).output == "None."
    assert "One. / Two." in (await runtime.run("lead", "Go on.", owner="ticket-7")).output


async def test_a_cancelled_scope_stores_its_tasks_as_cancelled(path):
    with trio.CancelScope() as cancellation:
        async with App(path).scope() as agents:
            job = await agents.start("idler", "Linger.")
            cancellation.cancel()
            await job.wait()
    assert [run["status"] for run in stored_runs(path)] == ["cancelled"]


def test_it_all_works_from_one_asyncio_run_after_another(path):
    async def go_on():
        async with app.runtime, app.scope() as agents:
            job = await agents.restore(first.run_id)
            return (await (await job.follow_up("Two.")).wait()).output

    app = App(path)
    first = asyncio.run(app.complete())
    assert asyncio.run(go_on()) == "One. / Two."


async def test_restore_needs_a_state_file():
    async with App(None).scope() as agents:
        with pytest.raises(StateError, match="Set subagent_state_path"):
            await agents.restore("run_0")


async def test_a_version_1_file_opens_whole(tmp_path):
    path = shutil.copy(Path(__file__).parent / "version-1" / "small.json", tmp_path)
    before = json.loads(Path(path).read_bytes())["conversations"]  # noqa: ASYNC240
    async with App(path, adapter=DirectAdapter()).scope() as agents:
        first, second, counter, broken, idler = agents.tasks()
        assert (await first.wait()).output == "Eins, żółw 🐢."
        assert (await counter.wait()).output == {1, 2}
        with pytest.raises(SubagentFailed, match="the line is down"):
            await broken.wait()
        with pytest.raises(RunLost):
            await idler.wait()
        heard = (await (await second.follow_up("Drei.")).wait()).output
        assert heard == "Eins, żółw 🐢. / Zwei. / Drei."
    assert len(stored_runs(Path(path))) == sum(len(each["runs"]) for each in before) + 1


async def test_changing_a_result_changes_nothing_that_is_stored(path):
    model = ScriptedModel(result([1]), lambda request: "More.")
    runtime = scripted(Profile("a", model=model), subagent_state_path=path)
    async with runtime.subagents(owner="k") as agents:
        job = await agents.start("a", "Go.", final_schema={"type": "array"})
        (await job.wait()).final_result.append("fresh")
        await (await job.follow_up("Again.")).wait()
    async with runtime.subagents(owner="k") as agents:
        first, second = agents.tasks()
        (await first.wait()).output.append("restored")
        await (await second.follow_up("Again.")).wait()
    assert stored_runs(path)[0]["result"]["final_result"] == [1]


async def test_a_result_whose_validator_now_raises_comes_back_as_json(path):
    customers = {"c-1": "c-1"}
    known = Annotated[str, pydantic.AfterValidator(lambda key: customers[key])]
    profile = Profile("a", model=ScriptedModel(result("c-1")), output_type=known)
    runtime = scripted(profile, subagent_state_path=path)
    await runtime.run("a", "Go.", owner="k")
    customers.clear()
    async with runtime.subagents(owner="k") as agents:
        assert (await agents.tasks()[0].wait()).output == "c-1"
