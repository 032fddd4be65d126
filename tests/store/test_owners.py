"""Every stored run belongs to the owner of its tree, however far down it is."""

import asyncio

import pytest

from kedi_actors import StateError, SubagentError, tool
from kedi_actors.store import file
from kedi_actors.testing import call
from tests.api.profiles import agent, delegate, echo, scripted
from tests.store.fixtures import App
from tests.store.records import on_disk


def build(path):
    @tool(risk="read_only")
    async def consult():
        async with runtime.subagents("middle") as agents:
            assert agents.tasks() == []
            await (await agents.start("leaf", "Secret.")).wait()

    leaf = agent("leaf", echo)
    runtime = scripted(
        agent("top", delegate("lead"), "Done.", subagents=["lead"]),
        agent("lead", delegate("middle"), "Done.", subagents=["middle"]),
        agent("middle", delegate("leaf", "Secret."), "Done.", subagents=["leaf"]),
        agent("caller", call("consult"), call("consult"), "Done.", tools=[consult]),
        leaf,
        subagent_state_path=path,
    )
    return runtime, leaf.model


@pytest.fixture(params=["lead", "top", "caller"])
async def run_id(request, path):
    """A run of "leaf" that is two or three levels down Alice's tree, or that a tool started."""
    runtime, leaf = build(path)
    await runtime.run(request.param, "Go.", owner="alice")
    return leaf.requests[-1].run_id


@pytest.mark.parametrize("other", ["bob", None])
async def test_nobody_else_can_restore_a_descendant(path, run_id, other):
    async with build(path)[0].subagents("middle", owner=other) as agents:
        with pytest.raises(SubagentError, match="not_authorized"):
            await agents.restore(run_id)


async def test_its_owner_can_restore_a_descendant_but_is_not_listed_it(path, run_id):
    async with build(path)[0].subagents("middle", owner="alice") as agents:
        assert agents.tasks() == []
        job = await agents.restore(run_id)
        assert (await job.wait()).output == "Secret."
        assert (await (await job.follow_up("More.")).wait()).output == "More."


async def test_forgetting_an_owner_deletes_its_whole_tree_and_no_other(path, run_id):
    runtime, _ = build(path)
    kept = await runtime.run("leaf", "Harmless.", owner="bob")
    await runtime.forget("alice")
    assert [each.id for each in file.read(path)] == [kept.run_id]
    assert b"Secret." not in on_disk(path)


async def test_an_owner_with_a_live_run_is_not_forgotten(path):
    app = App(path)
    async with app.scope(fail_closed=False) as agents:
        job = await agents.start("idler", "Secret.")
        with pytest.raises(StateError, match=f"while 'idler' .{job.run_id}. is running"):
            await app.runtime.forget("ticket-7")
        await job.cancel()
        await app.runtime.forget("ticket-7")
        with pytest.raises(SubagentError, match="has been forgotten"):
            await job.resume()
    assert b"Secret." not in on_disk(path)


async def test_a_run_with_no_key_goes_to_the_first_owner_that_takes_it_up(path):
    app = App(path)
    done = await app.complete(owner=None)
    async with (
        app.scope(owner="alice", fail_closed=False) as alice,
        app.scope(owner="bob") as bob,
    ):
        hers, his = await alice.restore(done.run_id), await bob.restore(done.run_id)
        await (await hers.follow_up("Secret.")).cancel()
        with pytest.raises(SubagentError, match="not_authorized"):
            await his.follow_up("What did she say?")


def test_forget_and_retention_work_from_asyncio(path):
    async def main():
        for owner in ("alice", "bob"):
            await runtime.run("leaf", "Go.", owner=owner)
        await runtime.forget("alice")

    runtime, _ = build(path)
    asyncio.run(main())
    assert [each.owner for each in file.read(path)] == ["bob"]
    runtime = scripted(agent("leaf", echo), subagent_state_path=path, subagent_state_retention=1e-6)
    asyncio.run(runtime.forget("nobody"))
    assert list(file.read(path)) == []
