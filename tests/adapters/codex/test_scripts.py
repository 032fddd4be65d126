"""Host tools, as a model that Codex knows reaches them: from JavaScript."""

import pytest

from kedi_actors import BudgetExceeded, SubagentUsageLimits, tool
from tests.adapters.codex.fixtures import alive, app_server, both_routes, call, child_of, js, script
from tests.conformance.fixtures import TASK, Tools, meeting, order
from tests.model_server import Hold

REDIRECT = "Look at the restores instead."
READ, SCAN = js("read", {"path": "a.py"}), js("scan", {})


async def test_a_script_calls_host_tools_side_by_side_and_each_call_is_counted(scenario):
    left = js("meet", {"me": "left", "other": "right"})
    right = js("meet", {"me": "right", "other": "left"})
    step = script(f"text(await Promise.all([{left}, {right}]))")
    requests = scenario.profile("reviewer", step, "Fine.", tools=[meeting()]).requests
    usage = (await scenario.run("reviewer")).usage
    assert set(requests[0].tools) == {"exec", "wait"}
    assert '["left met right","right met left"]' in requests[1].results[0].text
    assert (usage.requests, usage.tool_calls) == (2, 2)


async def test_a_script_that_loops_is_stopped_at_the_tool_limit(scenario):
    tools, limits = Tools(), SubagentUsageLimits(tool_calls_limit=3)
    step = script(f"for (;;) try {{ await {READ} }} catch {{}}")
    scenario.profile("reviewer", step, tools=tools.all, limits=limits)
    with pytest.raises(BudgetExceeded, match="tool_calls_limit=3"):
        await scenario.run("reviewer")
    assert (len(tools.log), len(scenario.server.requests)) == (3, 1)


async def test_an_interrupted_script_keeps_what_finished_and_admits_what_did_not(scenario):
    tools, again = Tools(), Hold()
    step = script(f"await {READ}; await {SCAN}; await {READ}")
    requests = scenario.profile("reviewer", step, again, "Fine.", "Yes.", tools=tools.all).requests
    async with scenario.running("reviewer") as job:
        await tools.scanning.wait()
        await job.send(REDIRECT, interrupt=True)
        await again.reached()
        await job.send("And be brief.", interrupt=True)
        await job.wait()
        await (await job.follow_up("Are you sure?")).wait()
    cut_off = "Cut off while running, because the task was redirected: effects unknown."
    for request in requests[1:]:
        results = [(result.name, result.text) for result in request.results]
        assert results == [("exec", cut_off), ("read", "text of a.py"), ("scan", cut_off)]
        assert order(request, TASK, "text of a.py", REDIRECT) == [TASK, "text of a.py", REDIRECT]
    assert len({request.headers["thread-id"] for request in requests[:3]}) == 1
    assert tools.log == ["read a.py", "scan began", "scan ended"]


async def test_a_script_left_running_ends_with_its_turn(scenario):
    read = script(f"text(await {READ})")
    draft, again = Hold("A draft."), Hold(read)
    endless = script("yield_control(); await new Promise(done => setTimeout(done, 600000))")
    requests = scenario.profile(
        "reviewer", endless, draft, again, read, "Fine.", tools=Tools().all
    ).requests
    async with scenario.running("reviewer") as job:
        assert "Script running" in (await draft.reached()).text
        script_host = child_of(app_server(), "codex-code-mode")
        await job.send("One more thing.")
        draft.release()
        await again.reached()
        assert not alive([script_host])
        again.release()
        await job.wait()
    *_, notice, result = requests[-1].results
    assert "running cells were lost" in notice.text
    assert "text of a.py" in result.text


async def test_an_interrupt_ends_a_script_and_the_replacement_can_run_another(scenario):
    tools = Tools()
    # It would read as soon as the replacement's turn let it.
    stubborn = script(
        f"try {{ await {SCAN} }} catch {{}} for (;;) try {{ await {READ} }} catch {{}}"
    )
    steps = [stubborn, script(f"text(await {js('read', {'path': 'b.py'})})"), "Fine."]
    scenario.profile("reviewer", *steps, tools=tools.all)
    async with scenario.running("reviewer") as job:
        await tools.scanning.wait()
        await job.send(REDIRECT, interrupt=True)
        await job.wait()
    assert tools.log == ["scan began", "scan ended", "read b.py"]


@both_routes
async def test_a_long_result_arrives_whole(scenario, model):
    page = "".join(f"{number:07} " for number in range(4096))

    @tool(risk="read_only")
    def fetch() -> str:
        return page

    requests = scenario.profile("reviewer", call(model, "fetch"), "Fine.", tools=[fetch]).requests
    await scenario.run("reviewer")
    assert page in requests[1].results[0].text


async def test_the_transcript_has_a_script_and_its_calls_and_the_model_only_the_script(scenario):
    step = script(f"text((await {READ}).length)")
    requests = scenario.profile("reviewer", step, "Fine.", tools=Tools().all).requests
    results = {r.tool_name: r for r in (await scenario.run("reviewer")).transcript.results}
    assert (results["read"].text, results["exec"].status) == ("text of a.py", "completed")
    assert [result.text for result in requests[1].results] == [results["exec"].text]


async def test_a_cancelled_script_has_unknown_effects_and_a_resume_is_told_its_calls(scenario):
    tools, step = Tools(), script(f"await {READ}; await {SCAN}")
    requests = scenario.profile("reviewer", step, "Fine.", tools=tools.all).requests
    async with scenario.scope(fail_closed=False) as agents:
        job = await agents.start("reviewer", TASK)
        await tools.scanning.wait()
        await job.cancel()
        statuses = {result.tool_name: result.status for result in job.transcript.results}
        assert statuses == {"exec": "cut_off", "read": "completed", "scan": "cut_off"}
        await (await job.resume()).wait()
    story = ["effects unknown", "text of a.py", "effects unknown"]
    assert order(requests[1], *story[:2]) == story


async def test_a_call_of_a_script_that_runs_on_is_not_said_to_be_cut_off(scenario):
    tools, thinking = Tools(), Hold("Fine.")
    step = script(f"const scan = {SCAN}; await {READ}; yield_control(); await scan")
    scenario.profile("reviewer", step, thinking, tools=tools.all)
    async with scenario.running("reviewer") as job:
        request = await thinking.reached()
        await tools.scanning.wait()
        tools.may_finish.set()
        thinking.release()
        await job.wait()
    assert [result.name for result in request.results] == ["exec", "read"]
