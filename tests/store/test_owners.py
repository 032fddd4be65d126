"""Every stored run belongs to the owner of its tree, however far down it is."""

import pytest

from kedi_actors import ProfileError, SubagentError, tool
from kedi_actors.testing import call
from tests.api.profiles import agent, delegate, echo, scripted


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


def test_a_key_cannot_begin_with_a_nul(path):
    with pytest.raises(ProfileError, match="NUL"):
        build(path)[0].subagents(owner="\0alice")
