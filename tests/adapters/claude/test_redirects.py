"""A redirect keeps Claude Code's process if nothing of the old attempt can be left in it."""

import copy
import threading

import attrs
import pytest
import trio
import trio.testing

from kedi_actors import ApprovalDecision, current_run, tool
from kedi_actors.adapter import Opaque, Prompt, ToolCall, ToolResult
from kedi_actors.adapter import Reply as Recorded
from kedi_adapters import ClaudeAdapter
from kedi_adapters.claude import harness, shutdown
from kedi_adapters.claude.session import History
from tests.adapters.claude.processes import claude_in, working_in
from tests.adapters.harnesses.fixtures import appeared, names
from tests.conformance.fixtures import DELIVERED, TASK, Tools, order
from tests.model_server import Call, Hold, Reply

REDIRECT = "Look at the restores instead."
STUBBORN = "trap '' TERM; (setsid sleep 600 &); nohup sleep 600 & echo > started; sleep 600"


@pytest.fixture(autouse=True)
def starts(monkeypatch):
    """The command of each process that has been started."""
    commands, open_peer = [], harness.open_peer

    def counted(command, **options):
        commands.append(command)
        return open_peer(command, **options)

    monkeypatch.setattr(harness, "open_peer", counted)
    monkeypatch.setattr(harness, "HANDOVER_SECONDS", 50)  # However slow the machine is.
    return commands


@pytest.mark.parametrize("is_kept", [True, False], ids=["kept", "replaced"])
async def test_commands_end_first_and_the_model_is_told_the_truth_about_each_call(
    scenario, project, starts, monkeypatch, is_kept
):
    if not is_kept:  # As if a call had been approved, and had yet to reach its sandbox.
        end = shutdown.end_commands
        monkeypatch.setattr(shutdown, "end_commands", lambda claude, n: end(claude, n + 1))
    tools, again = Tools(), Hold([Call("Bash", command="echo it still works")])
    calls = [
        Call("read", path="a.py"),
        Call("Bash", command="(sleep 600 &); echo the first is done"),
        Call("Bash", command=f"{STUBBORN}; grep nothing app.py"),
        Call("Write", file_path="late.txt", content="late"),
        Call("read", path="late.py"),
    ]
    options = {"cwd": project, "approval": "allow", "tools": tools.all}
    script = scenario.profile("coder", calls, again, "Fine.", **options)
    async with scenario.running("coder") as job:
        await appeared(project / "started")
        old = working_in(project)
        await job.send("Mind the dates.")
        await job.send(REDIRECT, interrupt=True)
        request = await again.reached()
        assert [p.name() for p in working_in(project) if p in old] == ["claude"] * is_kept
        again.release()
        assert (await job.wait()).usage.requests == len(script.requests) == 3
    host, finished, cut_off, *unstarted = request.results
    assert (host.text, tools.log) == ("text of a.py", ["read a.py"])
    assert (finished.text, bool(finished.is_error)) == ("the first is done", False)
    assert "redirected: effects unknown" in cut_off.text
    assert ["never started" in result.text for result in unstarted] == [True, True]
    said = [TASK, "Mind the dates.", REDIRECT]
    assert [order(each, *said) for each in script.requests] == [[TASK], said, said]
    assert script.requests[2].results[:-1] == request.results
    assert script.requests[2].results[-1].text == "it still works"
    assert (names(project), working_in(project)) == (["app.py", "started"], [])
    assert len(starts) == (1 if is_kept else 2)


async def test_one_process_serves_a_redirect_in_a_request_a_stream_a_tool_and_an_approval(
    scenario, project, starts
):
    tools, thinking, midway, asked = Tools(), Hold(), Hold(), trio.Event()

    async def handler(request):
        if "old.txt" in str(request.arguments):
            asked.set()
            await trio.sleep_forever()
        return ApprovalDecision.allow()

    steps = [
        thinking,
        Reply("It is green, I am sure so.", stalls=midway),
        Reply(Call("scan"), reasoning="A thought."),
        Call("Bash", command="touch old.txt"),
        Call("Bash", command="touch new.txt"),
        "Fine.",
    ]
    script = scenario.profile("coder", *steps, cwd=project, tools=tools.all, approval=handler)
    notes = [f"Note {number}." for number in range(4)]
    async with scenario.running("coder", stream=True) as job:
        moments = [thinking.reached, job.stream().__anext__, tools.scanning.wait, asked.wait]
        for moment, note in zip(moments, notes, strict=True):
            await moment()
            await job.send(note, interrupt=True)
        assert (await job.wait()).usage.requests == len(script.requests) == 6
        await thinking.abandoned()
    last = script.requests[-1]
    story = [TASK, notes[0], "It is green,", notes[1], "effects unknown", notes[2]]
    story += ["never started", notes[3]]
    assert order(last, *story, "I am sure") == story
    assert "A thought." in str(last.body)
    assert scenario.events.inputs(job) == [DELIVERED] * 5
    assert (names(project), len(starts)) == (["app.py", "new.txt"], 1)


async def test_a_tool_of_the_replacement_is_stopped_with_the_replacement(scenario, starts):
    thinking, log = Hold(), []
    began, cancelled, may_end = trio.Event(), trio.Event(), threading.Event()

    def work():
        trio.from_thread.run_sync(began.set)
        may_end.wait()
        log.append("thread ended")

    @tool(risk="read_only")
    async def dig() -> str:
        log.append(current_run().revision)
        try:
            await trio.to_thread.run_sync(work, abandon_on_cancel=True)
        finally:
            cancelled.set()
        return "dug"

    scenario.profile("coder", thinking, Call("dig"), "Fine.", tools=[dig])
    async with scenario.scope(cleanup_timeout=50) as agents:
        job = await agents.start("coder", TASK)
        await thinking.reached()
        await job.send(REDIRECT, interrupt=True)
        await began.wait()
        await job.send(REDIRECT, interrupt=True)
        await cancelled.wait()
        await trio.testing.wait_all_tasks_blocked(0.2)
        requests_meanwhile = len(scenario.server.requests)
        may_end.set()
        await job.wait()
    assert (requests_meanwhile, log, len(starts)) == (2, [1, "thread ended"], 1)


async def test_a_redirect_while_it_starts_loses_nothing(scenario, starts, monkeypatch):
    starting, may_start, start = trio.Event(), trio.Event(), harness.Harness._start

    async def held(*args):
        starting.set()
        await may_start.wait()
        await start(*args)

    monkeypatch.setattr(harness.Harness, "_start", held)
    script = scenario.profile("coder", "Fine.")
    async with scenario.running("coder") as job:
        await starting.wait()
        await job.send(REDIRECT, interrupt=True)
        may_start.set()
        await job.wait()
    assert [order(each, TASK, REDIRECT) for each in script.requests] == [[TASK, REDIRECT]]
    assert len(starts) == 1


@pytest.mark.parametrize(("suffix", "processes"), [("", 1), (" Be brief.", 2)])
async def test_a_copy_of_the_run_keeps_the_process_but_new_instructions_do_not(
    scenario, starts, monkeypatch, suffix, processes
):
    thinking, run = Hold(), ClaudeAdapter.run

    async def as_in_a_worker(self, turn):
        instructions = turn.run.instructions.replace("coder.", "coder." + suffix * len(starts))
        turn.run = attrs.evolve(copy.deepcopy(turn.run), instructions=instructions)
        await run(self, turn)

    monkeypatch.setattr(ClaudeAdapter, "run", as_in_a_worker)
    script = scenario.profile("coder", thinking, "Fine.", tools=Tools().all)
    async with scenario.running("coder") as job:
        await thinking.reached()
        await job.send(REDIRECT, interrupt=True)
        await job.wait()
    assert f"You are the coder.{suffix}" in script.requests[1].system
    assert len(starts) == processes


@pytest.mark.parametrize("dies", [False, True], ids=["hung", "dead"])
async def test_a_process_that_makes_no_request_is_replaced(
    scenario, project, starts, monkeypatch, dies
):
    if not dies:
        monkeypatch.setattr(harness, "HANDOVER_SECONDS", 0.01)
    tools = Tools()
    script = scenario.profile("coder", Call("scan"), "Fine.", cwd=project, tools=tools.all)
    async with scenario.running("coder") as job:
        await tools.scanning.wait()
        (claude := claude_in(project)).suspend()
        await job.send(REDIRECT, interrupt=True)
        if dies:
            claude.kill()
        await job.wait()
    assert "effects unknown" in script.requests[1].results[0].text
    assert (len(starts), working_in(project)) == (2, [])


def test_a_process_is_out_of_step_after_a_compaction_or_a_reply_that_it_missed():
    call = Recorded([ToolCall("1", "Read", {})])
    sent = (Prompt(), call, Prompt((ToolResult("1", "A long file."),)))
    history = History(())
    history.advance([], sent, reply := Recorded([ToolCall("2", "Read", {})]))
    assert history.leads_to((*sent, reply, Prompt(), Recorded("Cut of"), Prompt()))
    assert not history.leads_to((*sent, reply, Prompt(), Recorded([Opaque({})]), Prompt()))
    assert not history.leads_to((*sent[:2], Prompt((ToolResult("1", "[Cut]"),)), reply, Prompt()))
