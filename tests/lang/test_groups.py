"""`> task_group:`, `> budget:`, `> effort:`, and the names of tasks."""

import asyncio

import anyio
import pytest
import trio

from kedi_actors import BudgetExceeded, ProgramError, RunBudget, SubagentFailed, tool
from kedi_actors.lang.program import load_program
from kedi_actors.testing import ScriptedAdapter, ScriptedModel, call
from kedi_adapters import A2AAdapter
from tests.lang.fixtures import TEAM, compiled, refusal

TWO = f"{TEAM}> task [slow]: scout:\n  >> slow\n> task [quick]: scout:\n  >> quick\n"
GROUP = f"""{TWO}[mine] = outer
> task_group:
    > await [r]: slow
    > process:
        > show: <`r.output`> <mine>
    > await [r]: quick
    > process:
        [mine] = inner
        > task [more]: scout:
            >> more
        > send: more:
            >> <`r.output`>
        > task_group:
            > await [r]: more
            > process:
                [reply] << <`r.output`> <mine>
                > show: <reply>
> await [again]: slow
= <mine> <`again.output`>
"""


def loaded(tmp_path, source, play, **options):
    path = tmp_path / "p.kedi"
    path.write_text(source, encoding="utf-8")
    return load_program(path, model=ScriptedModel(play), adapter=ScriptedAdapter(), **options)


@pytest.mark.parametrize("run", [trio.run, lambda main: asyncio.run(main())], ids=["trio", "aio"])
def test_blocks_run_as_results_come_and_keep_their_variables(tmp_path, run):
    async def main():
        shown, names, first_shown = [], {}, anyio.Event()

        async def play(request):
            if request.user_texts == ["slow"]:
                await first_shown.wait()
            return "+".join(request.user_texts)

        def show(text):
            shown.append(text)
            first_shown.set()

        program = loaded(tmp_path, GROUP, play, show=show, on_task=names.__setitem__)
        assert await program.run_program() == "outer slow"
        assert shown == ["more+quick inner", "slow outer"]
        assert {name: task.status for name, task in names.items()} == dict.fromkeys(
            ["slow", "quick", "more"], "completed"
        )

    run(main)


@pytest.mark.parametrize(
    ("answer", "error"), [(OSError("No."), SubagentFailed), ("", ProgramError)]
)
async def test_a_failure_of_a_task_or_a_block_cancels_the_rest(tmp_path, answer, error):
    tasks = {}

    async def play(request):
        if request.user_texts == ["slow"]:
            await trio.sleep_forever()
        if answer:
            raise answer
        return "Short."

    group = (
        "> task_group:\n > await: slow\n > await [r]: quick\n > process:\n  [x] = `r.output[99]`"
    )
    with pytest.raises(error) as raised:
        await loaded(tmp_path, TWO + group, play, on_task=tasks.__setitem__).run_program()
    assert tasks["slow"].status == "cancelled"
    assert len(getattr(raised.value, "__notes__", ())) == (error is SubagentFailed)


async def test_cancelling_the_program_stops_a_group(tmp_path, autojump_clock):
    async def play(request):
        await trio.sleep_forever()

    tasks = {}
    with trio.move_on_after(1) as scope:
        await loaded(tmp_path, GROUP, play, on_task=tasks.__setitem__).run_program()
    assert scope.cancelled_caught
    assert [task.status for task in tasks.values()] == ["cancelled", "cancelled"]


def test_groups_have_a_greatest_depth():
    lines = ("> task_group:", " > await: slow", " > process:")
    nested = "".join(f"{'  ' * depth}{line}\n" for depth in range(17) for line in lines)
    assert "nested more than 16 deep" in refusal(TWO + nested)


@pytest.mark.parametrize(("callers", "requests"), [(None, 3), (2, 2), (9, 3)])
async def test_a_budget_covers_each_invocation_and_only_narrows_the_callers(callers, requests):
    source = f"> budget:\n  request_limit: 3\n{TWO}> await: slow\n> await: quick\n>> a\n>> b"
    model = ScriptedModel("Done.")
    program = compiled(source, model, run_budget=RunBudget(request_limit=callers))
    for invocation in (1, 2):
        with pytest.raises(BudgetExceeded, match=f"request_limit={requests}"):
            await program.run_program()
        assert len(model.requests) == requests * invocation


@pytest.mark.parametrize(("callers", "requests"), [(None, 3), (2, 2), (9, 3)])
async def test_a_budget_binds_a_profile_that_is_run_from_python_too(callers, requests):
    @tool(risk="read_only")
    def look() -> None:
        """Look."""

    source = "> budget:\n  request_limit: 3\n> profile: a:\n  > use: look\n"
    model, budget = ScriptedModel(lambda request: call("look")), RunBudget(request_limit=callers)
    program = compiled(source, model, runtime_globals={"look": look}, run_budget=budget)
    with pytest.raises(BudgetExceeded, match=f"request_limit={requests}"):
        await program.run("a", "Go.")
    assert len(model.requests) == requests


async def test_tool_attempt_limit_counts_tool_calls():
    calls = []

    @tool(risk="read_only")
    def look() -> None:
        """Look."""
        calls.append(1)

    source = "> budget:\n  tool_attempt_limit: 2\n> use: look\n>> Go."
    model = ScriptedModel(lambda request: call("look"))
    with pytest.raises(BudgetExceeded) as raised:
        await compiled(source, model, runtime_globals={"look": look}).run_program()
    assert len(calls) == 2
    assert "'> budget:' at <program>:1:1" in raised.value.__notes__[-1]


def test_an_effort_at_the_top_is_for_profiles_that_have_a_model_and_no_effort():
    source = "> effort: low\n> profile: a:\n> profile: b:\n  > effort: max\n"
    source += "> profile: c:\n  > adapter: remote\n"
    host = {"remote": A2AAdapter("http://agent.invalid")}
    program = compiled(source, runtime_globals=host)
    assert [profile.effort for profile in program._declared] == ["low", "max", None]
    message = refusal(f"{source}  > effort: low", runtime_globals=host)
    assert message.startswith("<program>:7:13: ") and "the a2a adapter can't" in message
