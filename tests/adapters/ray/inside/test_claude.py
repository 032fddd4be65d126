from kedi_actors import KediRuntime, Profile
from kedi_adapters import ClaudeAdapter, RayAdapter
from tests.adapters.claude.processes import working_in
from tests.adapters.ray.inside.processes import gone
from tests.adapters.ray.tools import block
from tests.conformance.backend import MESSAGES
from tests.conformance.fixtures import TASK, order
from tests.model_server import Call

REDIRECT = "Look at the restores instead."


async def test_claude_runs_in_a_worker_and_resumes_in_the_next(server, board, tmp_path):
    steps = [Call("Bash", command="echo $((6 * 7)) files"), Call("block", port=board.port), "Fine."]
    script = server.script("You code.", *steps)
    adapter = RayAdapter(
        ClaudeAdapter(MESSAGES), resources={"far": 1}, runtime_env={"env_vars": server.env}
    )
    profile = Profile(
        "coder", instructions="You code.", tools=[block], cwd=tmp_path, approval="allow"
    )
    async with KediRuntime([profile], adapter=adapter, cleanup_timeout=5).subagents() as agents:
        job = await agents.start("coder", TASK)
        _, [worker] = await board.blocked()
        harness = working_in(tmp_path)
        assert worker in [parent.pid for parent in harness[0].parents()]

        await job.send(REDIRECT, interrupt=True)
        assert (await job.wait()).output == "Fine."

    story = [TASK, "42 files", "effects unknown", REDIRECT]
    assert order(script.requests[2], *story) == story
    await gone(worker, *(process.pid for process in harness))
    assert not working_in(tmp_path)
