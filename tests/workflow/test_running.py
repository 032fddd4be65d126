"""What a dynamic parent is offered, and what it gets back."""

import ast
import json

import pytest
import trio

from kedi_actors import Profile, ProfileError, compile_program, observe_agent_events, tool
from kedi_actors.testing import ScriptedAdapter, ScriptedModel, call, result, tokens
from tests.api.profiles import agent, echo, forever, ping, scripted
from tests.lang.fixtures import refusal
from tests.programs import run_program
from tests.sandbox.fixtures import workers
from tests.workflow.tools import dynamic, meeting, obey, results_of, tasks_of, workflow


def value(tool_result):
    assert not tool_result.is_error, tool_result.text
    return json.loads(tool_result.text)["result"]


async def test_one_tool_replaces_delegation_and_documents_each_direct_child():
    description = 'Finds """evidence""" in C:\\new {folders}.'
    scout = agent("scout", description=description, output_type=int)
    runtime, lead = dynamic(scout, steps=[], lead={"tools": [ping], "max_agents": 7})
    await runtime.run("lead", "Go.")

    tools = lead.requests[0].tools
    assert list(tools) == ["ping", "run_workflow"]
    assert list(tools["run_workflow"].parameters["properties"]) == ["code"]
    _, shown, rest = tools["run_workflow"].description.split("```")
    function = ast.parse(shown.removeprefix("python")).body[-1]
    assert ast.unparse(function).startswith("async def scout(*, task: str, final_schema: ")
    assert ast.get_docstring(function).startswith(description)
    assert "integer" in ast.get_docstring(function)
    assert all(word in rest for word in ("Up to 7 ", "no files", "clocks", "10 s"))


async def test_gathered_children_run_side_by_side_and_feed_a_dependent_one():
    code = """
        a, b = await asyncio.gather(scout(task="A"), scout(task="B"))
        print("both are in")
        await judge(task=a["task_summary"] + b["task_summary"], final_schema={"type": "integer"})
    """
    judge = agent("judge", result(3, "Three."))

    [got] = await results_of(agent("scout", meeting(2)), judge, steps=[workflow(code)])

    assert tasks_of(judge) == ["AB"]
    assert json.loads(got.text) == {
        "result": {
            "run_id": judge.model.requests[0].run_id,
            "subagent": "judge",
            "task_summary": "Three.",
            "final_result": 3,
        },
        "printed": "both are in\n",
    }


async def test_children_share_the_parents_events_usage_and_ceiling():
    @tool
    async def erase():
        raise AssertionError

    scout = agent(
        "scout", [call("erase"), tokens(5, 1)], "Denied.", tools=[erase], approval="allow"
    )
    runtime, _ = dynamic(
        scout, steps=[workflow("await scout(task='Go.')")], lead={"approval": "deny"}
    )
    events = []
    async with observe_agent_events(events.append):
        outcome = await runtime.run("lead", "Go.")

    assert "denied" in scout.model.requests[1].results[0].text.lower()
    assert (outcome.usage.requests, outcome.usage.input_tokens) == (4, 5)
    below = [getattr(e, "state", None) for e in events if e.parent_run_id == outcome.run_id]
    assert (below[0], below[-1]) == ("started", "completed")


async def test_a_type_error_starts_no_child_and_can_be_corrected():
    scout = agent("scout", echo)
    code = "found = await scout(task='Go.')\nfound['{}']"

    wrong, right = await results_of(
        scout, steps=[workflow(code.format("summary")), workflow(code.format("task_summary"))]
    )

    assert wrong.is_error
    assert "line 3: found['summary']" in wrong.text
    assert (value(right), tasks_of(scout)) == ("Go.", ["Go."])


@pytest.mark.parametrize(
    ("child", "arguments", "told"),
    [
        (agent("scout", obey), "task='fail'", ") failed."),
        (agent("scout", forever, timeout=0.01), "task='Go.'", ") timed out."),
        (
            agent("scout", obey),
            "task='sk-secret', final_schema={'type': 'null'}",
            "fits the schema",
        ),
        (agent("scout", cwd="/home/ada/missing"), "task='Go.'", "'scout' couldn't start."),
        (agent("scout"), "task=' '", "isn't blank"),
        (agent("scout"), "task='Go.', final_schema={'type': 'nope'}", "final_schema"),
    ],
)
async def test_a_failed_child_is_a_runtime_error_with_nothing_of_the_host(child, arguments, told):
    code = f"""
        async def attempt():
            try:
                await scout({arguments})
            except RuntimeError as error:
                return str(error)
        await attempt()
    """

    caught, uncaught = await results_of(
        child, steps=[workflow(code), workflow(f"await scout({arguments})")]
    )

    assert told in value(caught)
    assert uncaught.is_error
    assert told in uncaught.text
    for secret in ("sk-secret in", "/home", "Traceback"):
        assert secret not in caught.text + uncaught.text


async def test_the_host_log_has_the_cause_that_the_code_is_not_told(caplog):
    await results_of(agent("scout", obey), steps=[workflow("await scout(task='fail')")])

    assert "OSError: Bad key" in caplog.text


async def test_awkward_profile_names_become_functions():
    names = {"a-b": "a_b_", "a_b": "a_b", "class": "class_", "len": "len_", "asyncio": "asyncio_"}
    calls = ", ".join(f"{function}(task='Go.')" for function in names.values())
    code = f"found = await asyncio.gather({calls})\n[len(found), *[r['subagent'] for r in found]]"

    [got] = await results_of(*(agent(name, "Hi.") for name in names), steps=[workflow(code)])

    assert value(got) == [5, *names]


async def test_workflows_in_one_batch_run_one_after_another_in_order():
    scout = agent("scout", echo)
    batch = [workflow(f"await scout(task='{n}a')\nawait scout(task='{n}b')") for n in range(4)]
    batch.insert(1, call("run_workflow", wrong=1))

    await results_of(scout, steps=[batch])

    assert tasks_of(scout) == [f"{n}{part}" for n in range(4) for part in "ab"]


async def test_a_large_value_is_cut_and_the_rest_can_be_read_for_free():
    scout = agent("scout", "é" * 100_000 + "The end.")
    code = "(await scout(task='Go.'))['task_summary']"

    cut, rest = await results_of(scout, steps=[workflow(code), workflow(f"{code}[-8:]")])

    assert 30_000 < len(cut.text.encode()) <= 32 * 1024
    assert json.loads(cut.text)["truncated"]
    assert (value(rest), len(scout.model.requests)) == ("The end.", 1)


async def test_a_childs_message_reaches_the_parent_after_the_workflows_result():
    scout = agent("scout", call("send_parent_message", message="Early."), "Late.")
    runtime, lead = dynamic(scout, steps=[workflow("await scout(task='Go.')")])
    await runtime.run("lead", "Go.")

    *_, got, message = lead.requests[1].messages
    assert value(got)["task_summary"] == "Late."
    assert message.text.startswith("Message from your subagent scout")


async def test_twenty_workflows_that_need_each_other_all_finish():
    runtime, lead = dynamic(agent("scout", meeting(20)), steps=[workflow("await scout(task='A')")])

    async with trio.open_nursery() as nursery:
        for _ in range(20):
            nursery.start_soon(runtime.run, "lead", "Go.")

    assert [value(r.results[0])["task_summary"] for r in lead.requests if r.results] == ["A"] * 20


async def test_an_open_runtime_keeps_its_workers_warm():
    runtime, _ = dynamic(agent("scout"), steps=[workflow("1")])

    async with runtime:
        await runtime.run("lead", "Go.")
        warm = workers()
        await runtime.run("lead", "Go.")
        assert workers() == warm != []


def test_a_dynamic_profile_beneath_another_is_refused_at_any_depth():
    with pytest.raises(ProfileError, match="can't nest, and 'low' would run beneath 'top'"):
        scripted(
            Profile("top", subagents=["middle"], workflow="dynamic"),
            Profile("middle", subagents=["low"]),
            Profile("low", subagents=["leaf"], workflow="dynamic"),
            Profile("leaf"),
        )


async def test_nesting_through_a_tools_own_scope_is_refused_at_the_start():
    inner, inner_lead = dynamic(agent("leaf"), steps=[])

    @tool(risk="read_only")
    async def nest():
        await inner.run("lead", "Go.")

    scout = agent("scout", call("nest"), "Refused.", tools=[nest])
    await results_of(scout, steps=[workflow("await scout(task='Go.')")])

    assert "can't nest" in scout.model.requests[1].results[0].text
    assert inner_lead.requests == []


async def test_a_kedi_program_can_be_dynamic():
    def play(request):
        if "run_workflow" not in request.tools:
            return "Found."
        return request.results[0].text if request.results else workflow("await scout(task='Go.')")

    source = "> profile: scout:\n> profile: chief:\n    > subagent: scout\n"
    source += "    > workflow: dynamic"
    program = compile_program(source, adapter=ScriptedAdapter(), model=ScriptedModel(play))

    assert "Found." in (await program.run("chief", "Go.")).output


def test_a_kedi_program_that_nests_is_refused_with_a_line():
    source = "> profile: a:\n  > workflow: dynamic\n"
    source += "> profile: b:\n  > subagent: a\n  > workflow: dynamic"

    assert "can't nest" in refusal(source)
    assert "> workflow: dynamic" in refusal(source)


def test_monty_is_loaded_only_for_a_dynamic_profile():
    ended = run_program("""
        import sys
        from kedi_actors import Profile
        from tests.api.profiles import scripted
        for mode in ("delegate", "dynamic"):
            scripted(Profile("a", subagents=["b"], workflow=mode), Profile("b"))
            print("pydantic_monty" in sys.modules)
    """)

    assert ended.stdout.split() == ["False", "True"]


async def test_a_needless_test_of_a_result_is_no_type_error():
    code = "[r['task_summary'] for r in await asyncio.gather(a(task='One.')) if r]"
    (reply,) = await results_of(agent("a", obey), steps=[workflow(code)])
    assert json.loads(reply.text) == {"result": ["One."]}


async def test_code_that_ends_inside_a_block_is_told_why_it_has_no_result():
    code = "try:\n    await a(task='One.')\nexcept RuntimeError:\n    'failed'"
    (reply,) = await results_of(agent("a", obey), steps=[workflow(code)])
    assert "outside any block" in json.loads(reply.text)["note"]
