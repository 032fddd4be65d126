import asyncio
import contextvars
import dataclasses
import datetime
import sys
import threading
from pathlib import Path

import pytest
import trio
from pydantic_ai import BinaryContent

from kedi_actors import Attachment, KediError, ProfileError, current_run, tool
from kedi_actors.testing import call
from tests.api.profiles import agent, forever, ping, scripted
from tests.tools.harness import called

tenant = contextvars.ContextVar("tenant")


def on_asyncio(main):
    return asyncio.run(main())


@pytest.mark.parametrize(("run", "host"), [(trio.run, "trio"), (on_asyncio, "asyncio")])
@pytest.mark.parametrize("library", [None, "trio", "asyncio", "thread"])
def test_a_tool_runs_where_it_belongs_with_its_run_and_the_callers_context(run, host, library):
    seen = []

    def note():
        seen.append((current_run(), tenant.get()))

    def blocking():
        assert threading.current_thread() is not threading.main_thread()
        note()

    async def waiting():
        await {"trio": trio, "asyncio": asyncio}[library or host].sleep(0)
        note()

    fn = blocking if library == "thread" else tool(waiting, library=library)
    profile = agent("a", call(fn.__name__), "Done.", tools=[fn], approval="allow")

    async def main():
        tenant.set("acme")
        return await scripted(profile).run("a", "Go.")

    done = run(main)
    [(info, whose)] = seen
    assert (info.run_id, info.revision, info.cwd, whose) == (done.run_id, 0, Path.cwd(), "acme")


async def test_current_run_tells_calls_and_revisions_apart():
    seen = []

    async def note():
        seen.append(current_run())

    steps = [call("note"), forever, call("note"), "Done."]
    profile = agent("a", *steps, tools=[note], approval="allow")
    async with scripted(profile).subagents() as agents:
        job = await agents.start("a", "Go.")
        await profile.model.received(2)
        await job.send("Turn.", interrupt=True)
        await job.wait()
    assert [info.revision for info in seen] == [0, 1]
    assert seen[0].call_id != seen[1].call_id
    with pytest.raises(KediError, match="only inside a host tool"):
        current_run()


async def test_a_batch_runs_side_by_side_and_answers_in_the_order_asked(autojump_clock):
    @tool(parallel=True)
    async def nap(seconds: int):
        await trio.sleep(seconds)
        return seconds

    naps = [call("nap", seconds=n) for n in (3, 1, 2)]
    profile = agent("a", naps, "Done.", tools=[nap], approval="allow")
    await scripted(profile).run("a", "Go.")
    assert [each.text for each in profile.model.requests[1].results] == ["3", "1", "2"]
    assert trio.current_time() == 3


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("plain", "plain"),
        (None, "null"),
        ({"day": datetime.date(2020, 1, 2), "é": Path("a")}, '{"day":"2020-01-02","é":"a"}'),
        ("caf\udce9", r"caf\udce9"),
        (["caf\udce9"], r"['caf\udce9']"),
        (b"plain", '"plain"'),
        (b"\xff", "[binary data, 1 bytes, left out: a model can't read it]"),
        (
            {"pages": [BinaryContent(b"%PDF", media_type="application/pdf")]},
            '{"pages":["[attachment 1]"]}',
        ),
        (
            dataclasses.make_dataclass("Scan", ["pixels"])(bytearray(b"\xff" * 2000)),
            """{"pixels":"[binary data, 2,000 bytes, left out: a model can't read it]"}""",
        ),
        (range(2), '"range(0, 2)"'),
    ],
    ids=ascii,
)
async def test_whatever_a_tool_returns_reaches_the_model_as_text(value, text):
    outcome = await called(as_work(lambda: value))
    assert (outcome.text, outcome.is_error) == (text, False)


PNG, LARGE = Attachment(b"\x89PNG", "image/png"), Attachment(bytes(20 * 1024 * 1024), "image/png")


@pytest.mark.parametrize(
    ("value", "text", "attachments"),
    [
        (PNG, "[attachment 1]", [PNG]),
        (BinaryContent(PNG.data, media_type="image/png"), "[attachment 1]", [PNG]),
        (("Before:", PNG, "After:", PNG), "[attachment 1]\n\nAfter:\n\n[attachment 2]", [PNG] * 2),
        ({"shot": PNG, "n": 1}, '{"shot":"[attachment 1]","n":1}', [PNG]),
        (BinaryContent(b"RIFF", media_type="audio/wav"), "[audio/wav, 4 bytes, left out", []),
        ([PNG] * 21, "4 bytes, left out: a result may have 20 attachments", [PNG] * 20),
        ([LARGE, LARGE, PNG], "32 MiB in all]\n\n[attachment 2]", [LARGE, PNG]),
    ],
    ids=["alone", "binary content", "mixed", "nested", "audio", "too many", "too large"],
)
async def test_images_and_pdfs_in_a_result_are_attached(value, text, attachments, tmp_path):
    profile = agent("a", call("work"), "Done.", tools=[as_work(lambda: value)], approval="allow")
    state = {"subagent_state_path": tmp_path / "state.json"}
    async with scripted(profile, **state).subagents(owner="k") as agents:
        await (await agents.start("a", "Go.")).wait()
    async with scripted(profile, **state).subagents(owner="k") as agents:
        result = agents.tasks()[0].transcript[2]
    assert text in result.text and not result.is_error
    [sent] = profile.model.requests[1].results
    assert result.attachments == sent.attachments == tuple(attachments)


def as_work(fn):
    fn.__name__ = "work"
    return fn


@pytest.mark.parametrize(
    ("fn", "complaint"),
    [
        (lambda: 1 / 0, "work failed: ZeroDivisionError"),
        (lambda: sys.exit(2), "work failed: SystemExit"),
        (lambda: ping(), "Define the tool with `async def`"),
        (lambda: {}["x" * 1_000_000], "[cut]"),
    ],
)
async def test_a_tool_that_fails_gives_the_model_a_short_error_and_the_run_goes_on(fn, complaint):
    outcome = await called(as_work(fn))
    assert outcome.is_error
    assert complaint in outcome.text
    assert len(outcome.text) < 10_000


async def test_a_call_to_a_tool_that_does_not_exist_is_corrected():
    profile = agent("a", call("pong"), "Done.", tools=[ping])
    await scripted(profile).run("a", "Go.")
    assert "Did you mean 'ping'?" in profile.model.requests[1].results[0].text


@pytest.mark.parametrize(
    ("declare", "complaint"),
    [
        (lambda: tool(risk="readonly"), "risk must be one of"),
        (lambda: tool(risk=forever), "not `async def`"),
        (lambda: tool("read_only"), r"Write @tool\(risk=...\)"),
        (lambda: tool(library="curio"), "library must be"),
        (lambda: tool(len, library="trio"), "Make it `async def`"),
    ],
)
def test_a_bad_declaration_is_refused_where_it_is_written(declare, complaint):
    with pytest.raises(ProfileError, match=complaint):
        declare()
