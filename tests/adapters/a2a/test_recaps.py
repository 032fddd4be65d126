from kedi_actors import KediRuntime, Profile, Transcript
from kedi_actors.adapter import Input, Reply, ToolCall, ToolResult
from kedi_adapters import A2AAdapter
from kedi_adapters.briefing import RECAP_BYTES
from tests.conformance.fixtures import TASK, order
from tests.model_server import Hold


async def test_a_cancelled_run_resumes_in_the_same_context_and_is_told_its_task(scenario, agent):
    thinking = Hold()
    script = scenario.profile("reviewer", thinking, "Fine.")
    async with scenario.scope(fail_closed=False) as agents:
        job = await agents.start("reviewer", TASK)
        await thinking.reached()
        await job.cancel()
        assert (await (await job.resume()).wait()).output == "Fine."
    assert agent.messages[1].context_id == agent.messages[0].context_id
    assert TASK in "".join(part.text for part in agent.messages[1].parts)
    assert "stopped early" in script.requests[1].text


async def test_a_long_history_from_elsewhere_keeps_its_tasks_and_latest_steps(server, agent):
    entries = [Input("Audit it."), Reply("Audited."), Input("Now pay.")]
    for n in range(200):
        entries += [
            Reply([ToolCall(f"c{n}", "pay")]),
            ToolResult(f"c{n}", f"Paid {n}." + "é" * 9000),
        ]
    script = server.script("You review.", "Fine.")
    profile = Profile("reviewer", adapter=A2AAdapter(agent.url), instructions="You review.")
    await KediRuntime([profile]).run("reviewer", "Sum up.", history=Transcript(entries))
    story = ["Audit it.", "Now pay.", "Paid 198.", "Paid 199.", "Sum up."]
    assert order(script.requests[0], "Paid 0.", *story) == story
    assert "left out" in script.requests[0].text
    assert len(script.requests[0].text.encode()) < RECAP_BYTES + 1024
