"""The options that limit requests, cost and time."""

import pytest
import trio

from kedi_actors import tool
from kedi_actors.cli.limits import Limits
from kedi_actors.lang.program import load_program
from tests.cli.terminal import Terminal
from tests.cli.tools import TEAM
from tests.model_server import Call, Hold, Reply

PRICED = "--model", "openai-chat:gpt-4o"
LEAD = TEAM.partition("> profile: boss")[0]


def a_dollar(*parts):
    return Reply(*parts, input_tokens=400_000, output_tokens=0)


@pytest.mark.parametrize(("flags", "status"), [([], 1), (["--max-requests", 20], 0)])
def test_max_requests_raises_a_tasks_default(command, program, server, flags, status):
    server.script("You lead", *[[Call("list_subagents"), Call("list_subagents")]] * 9, "Done.")

    assert command("run", program(TEAM), *flags).exit_code == status


@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        (["--timeout", 0.5], 1, "Raise --timeout"),
        (["--timeout", 1e-9], 1, "Raise --timeout"),
        (["--max-cost", 1], 2, "no known price"),
        (["--max-cost", "nan"], 2, "above 0"),
        (["--timeout", 0], 2, "above 0"),
    ],
)
def test_limits_on_time_and_cost_bind_or_are_refused(command, program, server, flags, status, said):
    server.script("You lead", Hold())

    done = command("run", program(TEAM), *flags)

    assert done.exit_code == status and said in done.stderr


@pytest.mark.parametrize(("dollars", "status"), [(1.5, 1), (10, 0)])
def test_max_cost_counts_every_task_of_a_program(command, program, server, dollars, status):
    server.script("You lead", a_dollar(Call("delegate_task", subagent="helper", task="Dig.")), "Ok")
    server.script("You help", a_dollar("Dug."))

    done = command("run", program(TEAM), *PRICED, "--max-cost", dollars)

    assert done.exit_code == status
    assert ("option for that is --max-cost" in done.stderr) == bool(status)


def test_max_cost_counts_every_turn_of_a_chat(program, server):
    lead = server.script("You lead", a_dollar("One."), a_dollar("Two."))

    with Terminal("chat", program(LEAD), *PRICED, "--max-cost", 1.5, rows=50) as terminal:
        terminal.type(b"First.\r")
        terminal.until("lead", "idle", "$1.0000")
        terminal.type(b"Second.\r")
        terminal.until("option for that is --max-cost")
        terminal.until("lead", "idle", "$2.0000")
        terminal.type(b"Third.\r")
        warned(terminal, "--max-cost", times=2)
        terminal.type(b"\x04")
        assert terminal.wait() == 0

    assert len(lead.requests) == 2


def test_timeout_ends_each_turn_of_a_chat_and_never_the_chat(program, server):
    server.script("You lead", Hold(), Hold())

    with Terminal("chat", program(LEAD), "--timeout", 0.2, rows=50) as terminal:
        for turn in (1, 2):
            terminal.type(b"Hello.\r")
            warned(terminal, "--timeout", times=turn)
        terminal.type(b"\x04")
        assert terminal.wait() == 0

    assert terminal.raw.count(b"deadline of 0.2 s") == 2


def warned(terminal, option, times):
    while terminal.raw.count(f"option for that is {option}".encode()) < times:
        assert terminal.read()


@pytest.mark.parametrize("name", ["boss", "worker"])
async def test_timeout_raises_the_default_deadline(program, autojump_clock, name):
    @tool(risk="read_only")
    async def nap():
        await trio.sleep(3000)

    source = program(
        "> profile: worker:\n    > use: nap",
        "> profile: boss:\n    > use: nap\n    > subagent: worker",
        "> use: boss",
        ">> Begin." if name == "boss" else "> task [job]: worker:\n    >> Go.\n> await [it]: job",
    )
    limits = Limits(seconds=4000)
    loaded = load_program(
        source, model="offline", runtime_globals={"nap": nap}, **limits.runtime_options()
    )
    limits.apply_to_roots(loaded)
    began = trio.current_time()

    await loaded.run_program()

    assert trio.current_time() - began > 3000
