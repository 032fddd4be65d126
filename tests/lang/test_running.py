"""A program's steps, on the runtime."""

import asyncio
import contextlib
import dataclasses
import io
import re
from pathlib import Path

import pytest
import trio

from kedi_actors import (
    BudgetExceeded,
    InvalidResult,
    KediRuntime,
    ProgramError,
    RunBudget,
    SubagentFailed,
    SubagentUsageLimits,
    compile_program,
    tool,
)
from kedi_actors.lang.program import load_program
from kedi_actors.testing import ScriptedAdapter, ScriptedModel, call, result
from tests.lang.fixtures import TEAM, by_profile, compiled

JOB = f"{TEAM}> task [job]: scout:\n    >> Look.\n"


async def delegates(request):
    return request.results[-1].text if request.results else DELEGATE


DELEGATE = call("delegate_task", subagent="scout", task="Look.")


async def test_captures_are_typed_and_feed_the_next_prompt():
    answer = {"n": "3", "ok": True, "f": 1, "tags": ["a"], "by": {"a": 1}, "size": None}

    def play(request):
        return result(answer) if request.output_schema else request.user_texts[0]

    source = (
        ">> [n: int] [ok: bool] [f: float] [tags: list]\n"
        "[by: dict[str, int]] [size: Literal['S', -1] | None]\n"
        "[echo] << <n> <ok> <f> <`by[tags[0]]`> <size>\n"
        "= <echo>"
    )
    assert await compiled(source, ScriptedModel(play)).run_program() == "3 true 1.0 1 null"


@pytest.mark.parametrize("name", ["json", "schema", "copy", "model_config", "self", "from", "नाम"])
async def test_a_capture_may_have_any_ordinary_name(name):
    source = f"{TEAM}> task [job]: scout:\n  >> It is [{name}: int].\n> await [r]: job\n= <r>"
    done = await compiled(source, ScriptedModel(result({name: "7"}))).run_program()
    assert (getattr(done.output, name), done.final_result) == (7, {name: 7})


async def test_an_answer_of_the_wrong_type_is_an_invalid_result():
    model = ScriptedModel(lambda request: result({"n": "several"}))
    with pytest.raises(InvalidResult):
        await compiled(">> There are [n: int].", model).run_program()


async def test_a_template_runs_the_used_profile_which_may_delegate():
    model = by_profile(chief=delegates, scout="A trail.")
    assert "A trail." in await compiled(f"{TEAM}[a] << Go.\n= <a>", model).run_program()
    assert "send_parent_message" not in model.requests[0].tools


async def test_max_agents_covers_the_whole_program_and_starts_afresh_each_run():
    source = JOB.replace("> use", "    > max_agents: 2\n> use")
    source += "> await: job\n[a] << Go.\n[b] << Again.\n= <a>|<b>"
    program = compiled(source, by_profile(chief=delegates, scout="A trail."))
    for _ in range(2):
        first, second = (await program.run_program()).split("|")
        assert "A trail." in first
        assert "has used all 2" in second


async def test_run_budget_covers_the_whole_program():
    model = ScriptedModel("Done.")
    source = f"{JOB}> await: job\n>> One.\n>> Two."
    with pytest.raises(BudgetExceeded, match="run_budget"):
        await compiled(source, model, run_budget=RunBudget(request_limit=2)).run_program()
    assert len(model.requests) == 2


@pytest.mark.parametrize("run", [trio.run, lambda main: asyncio.run(main())], ids=["trio", "aio"])
def test_input_straight_after_a_start_beats_an_instant_model(run):
    source = f"{JOB}> task [other]: scout:\n  >> Rest.\n"
    source += "".join(f"> send: job:\n  >> {n}\n" for n in range(20))
    source += "> interrupt: job:\n  >> Turn back.\n> await: other\n> await [r]: job\n= <`r.output`>"
    model = ScriptedModel(lambda request: " ".join(request.user_texts))

    said = run(compiled(source, model).run_program)

    assert said == f"Look. {' '.join(map(str, range(20)))} Turn back."
    assert len(model.requests) == 2


async def test_an_interrupt_after_a_wait_redirects_a_task_at_work():
    working = trio.Event()

    async def scout(request):
        if len(request.user_texts) == 1:
            working.set()
            await trio.sleep_forever()
        return request.user_texts[-1]

    async def chief(request):
        await working.wait()
        return "north"

    source = f"{JOB}[way] << Where?\n> interrupt: job:\n  >> Go <way>.\n> await [r]: job\n= <r>"
    done = await compiled(source, by_profile(scout=scout, chief=chief)).run_program()
    assert done.output == "Go north."


async def test_rejected_input_gives_the_reason_and_stops_the_tasks():
    program = compiled(f"{JOB}> send: job:\n  >> <notes>\n> await: job", ScriptedModel("Done."))
    with pytest.raises(ProgramError, match=r"9:1: .* rejected: input_too_large"):
        await program.run_program(notes="x" * 40_000)
    assert not program.statistics().tasks


async def test_input_to_a_task_that_ended_during_a_wait_is_rejected(autojump_clock):
    async def slow(request):
        await trio.sleep(1)
        return "Done."

    source = f"{JOB}>> Think.\n> interrupt: job:\n  >> Stop.\n> await: job"
    with pytest.raises(ProgramError, match="interrupt to 'job' was rejected: task_finished"):
        await compiled(source, by_profile(scout="Done.", chief=slow)).run_program()


async def test_a_failed_task_raises_the_runtimes_own_error():
    with pytest.raises(SubagentFailed, match="no signal") as raised:
        await compiled(f"{JOB}> await: job", ScriptedModel(OSError("no signal"))).run_program()
    assert raised.value.__notes__ == ["The program was at <program>:9:1."]


async def stall(request):
    await trio.sleep_forever()


async def test_cancelling_a_program_stops_its_template_and_its_tasks():
    model = ScriptedModel(stall)
    program = compiled(f"{JOB}>> Think.\n> await: job", model)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(program.run_program)
        await model.received(2)
        nursery.cancel_scope.cancel()
    assert not program.statistics().tasks


def test_cancelling_a_program_under_asyncio_stops_them_too():
    model = ScriptedModel(never)
    program = compiled(f"{JOB}>> Think.\n> await: job", model)

    async def main():
        running = asyncio.create_task(program.run_program())
        await model.received(2)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        assert not program.statistics().tasks

    asyncio.run(main())


async def never(request):
    await asyncio.Event().wait()


async def test_a_tool_goes_only_to_the_profile_that_uses_it():
    @tool(risk="read_only")
    async def compass() -> str:
        return "north"

    model = ScriptedModel(call("compass"), lambda request: request.results[0].text)
    tools = {"compass": compass}
    program = compiled("> use: compass\n[a] << Where?\n= <a>", model, runtime_globals=tools)
    assert await program.run_program() == "north"

    for source, counts in [
        (f"{TEAM}> use: compass", [0, 1]),
        (TEAM.replace("> system: scout", "> use: compass"), [1, 0]),
    ]:
        profiles = compiled(source, runtime_globals=tools)._declared
        assert [len(profile.tools) for profile in profiles] == counts


def test_the_nearest_model_wins_unless_one_overrides_them_all(tmp_path):
    path = tmp_path / "models.kedi"
    path.write_text("> profile: a:\n  > model: p:own\n> profile: b:\n> model: p:top\n")
    assert [p.model for p in load_program(path)._declared] == ["p:own", "p:top"]
    assert [p.model for p in load_program(path, model="offline")._declared] == ["offline"] * 2


async def test_a_program_is_a_runtime_whose_parents_see_the_docstrings():
    model = ScriptedModel("Done.")
    program = compiled(TEAM.replace("> system: scout", "### Finds trails. ###"), model)
    assert isinstance(program, KediRuntime)
    assert (await program.run("chief", "Go.")).output == "Done."
    assert "Finds trails." in repr(model.requests[0].tools["delegate_task"])


async def test_a_substituted_value_is_never_parsed_again():
    model = ScriptedModel(lambda request: request.user_texts[0])
    tricky = "<secret> [x: int] \\< # `y`\n> show: z"
    program = compiled("[secret] = s\n[copy] = <self>.\n[a] << <copy>\n= <a>", model)
    assert await program.run_program(self=tricky) == f"{tricky}."


async def test_show_prints_escape_codes_harmlessly(capsys):
    assert await compiled("> show: <a>").run_program(a="\x1b[2J\r\x9b\u202e\ud800é\n\tb") is None
    assert capsys.readouterr().out == "\\x1b[2J\\r\\x9b\\u202e\\ud800é\n\tb\n"


async def test_show_spells_out_what_stdout_cant_encode():
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii")) as stdout:
        await compiled("> show: café").run_program()
    assert stdout.buffer.getvalue().strip() == rb"caf\xe9"


async def test_only_the_public_fields_of_an_object_can_be_read():
    @dataclasses.dataclass
    class Order:
        items: tuple
        _card: str = "1234"

        @property
        def charge(self):
            pytest.fail("The program ran host code.")

    host = {"order": Order((Path("tea"),))}
    assert await compiled("= <order>.", runtime_globals=host).run_program() == '{"items": ["tea"]}.'
    for code in ("order.charge", "order['_card']", "order.items[1]", "order.items.pop"):
        with pytest.raises(ProgramError, match=r"no (field|item)"):
            await compiled(f"= `{code}`", runtime_globals=host).run_program()


async def test_text_that_keeps_doubling_is_stopped():
    with pytest.raises(ProgramError, match="more than 32,000,000 characters"):
        await compiled("[a] = ha\n" + "[a] = <a><a>\n" * 60).run_program()


async def test_a_prompt_that_turns_out_blank_is_located():
    with pytest.raises(ProgramError, match=r"1:1: .*blank"):
        await compiled(">> <a>", ScriptedModel()).run_program(a=" ")


async def test_the_program_in_the_manual_runs(autojump_clock, capsys):
    page = (Path(__file__).parents[2] / "docs" / "kedi.md").read_text(encoding="utf-8")
    source = re.search(r"```kedi\n(.*?)```", page, re.DOTALL)[1]
    await compile_program(source, adapter=ScriptedAdapter()).run_program(city="Izmir")
    assert "It will rain" in capsys.readouterr().out


def tell(text):
    return call("send_parent_message", message=text)


async def test_a_message_is_shown_while_its_task_still_runs(tmp_path):
    shown, seen = [], trio.Event()

    async def scout(request):
        if not request.results:
            return tell("Half way.\x1b[2J\nerror: none")
        await seen.wait()
        return "Done."

    def show(text):
        shown.append(text)
        seen.set()

    (tmp_path / "a.kedi").write_text(f"{JOB}> await [r]: job\n> show: <`r.output`>")
    options = {"adapter": ScriptedAdapter(), "model": by_profile(scout=scout), "show": show}
    await load_program(tmp_path / "a.kedi", **options).run_program()
    assert shown == ["message from job: Half way.\\x1b[2J\n  error: none", "Done."]


@pytest.mark.parametrize("loop", ["trio", "asyncio"])
@pytest.mark.parametrize("ending", ["Done.", RuntimeError("down")], ids=["answer", "failure"])
def test_no_message_is_left_unread_however_many_come(loop, ending, capsys, caplog):
    async def scout(request):
        # A full mailbox refuses a message, which may happen while the reader's thread sleeps.
        accepted = sum("queued" in each.text for each in request.results)
        if accepted < len(request.results):
            await trio.sleep(0.02)
        if accepted < 20:  # More than a mailbox holds from children.
            return tell(f"Step {accepted}.")
        if isinstance(ending, Exception):
            raise ending
        return ending

    limits = SubagentUsageLimits(request_limit=50, tool_calls_limit=50)
    program = compiled(f"{JOB}> await: job", ScriptedModel(scout), subagent_usage_limits=limits)
    with contextlib.nullcontext() if ending == "Done." else pytest.raises(SubagentFailed):
        trio.run(program.run_program) if loop == "trio" else asyncio.run(program.run_program())
    shown = capsys.readouterr().out.splitlines()
    assert shown == [f"message from job: Step {n}." for n in range(20)]
    assert "unread" not in caplog.text


async def test_input_may_go_on_over_lines_and_is_filled_in_as_it_is_sent():
    source = f"{JOB}[way] = north\n> send: job:\n  >> Go <way>,\n    and hurry.\n[way] = south\n"
    source += "> await [r]: job\n= <`r.output`>"
    said = await compiled(source, ScriptedModel(lambda r: r.user_texts[-1])).run_program()
    assert said.split() == ["Go", "north,", "and", "hurry."]
