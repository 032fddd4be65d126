import base64
import json

import attrs
import pytest

from kedi_actors import BudgetExceeded, SubagentUsageLimits
from kedi_actors.adapter import Tokens
from kedi_adapters.claude import wire
from tests.model_server import Call, Hold, Reply, Status

DOT = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
    "DUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


async def test_claude_codes_own_retry_is_counted_and_held_to_the_limit(scenario):
    script = scenario.profile("reviewer", Status(400), limits=SubagentUsageLimits(request_limit=1))
    with pytest.raises(BudgetExceeded, match="request_limit=1"):
        await scenario.run("reviewer")
    assert len(script.requests) == 1


async def test_reading_a_long_file_makes_no_request_of_its_own(scenario, project):
    (project / "long.txt").write_text("some words on a line\n" * 9000)
    scenario.profile("reviewer", Call("Read", file_path="long.txt"), "Fine.", cwd=project)
    usage = attrs.asdict((await scenario.run("reviewer")).usage)
    assert (usage["requests"], usage["tool_calls"], len(scenario.server.requests)) == (2, 1, 2)


async def test_a_call_that_claude_code_finds_invalid_is_in_the_transcript(scenario):
    script = scenario.profile("reviewer", Call("Read", file=7), "Fine.")
    [result] = (await scenario.run("reviewer")).transcript.results
    assert (result.tool_name, result.status) == ("Read", "failed")
    assert "file_path" in result.text == script.requests[1].results[0].text


async def test_an_image_and_a_pdf_that_it_reads_are_kept_across_a_redirect(scenario, project):
    files = [("image/png", base64.b64decode(DOT)), ("application/pdf", b"%PDF-1.4\n%%EOF\n")]
    (project / "dot.png").write_bytes(files[0][1])
    (project / "a.pdf").write_bytes(files[1][1])
    reads = [Call("Read", file_path=name) for name in ("dot.png", "a.pdf")]
    script = scenario.profile("reviewer", reads, thinking := Hold(), "Fine.", cwd=project)
    async with scenario.running("reviewer") as job:
        await thinking.reached()
        await job.send("Be brief.", interrupt=True)
        results = (await job.wait()).transcript.results
    assert [request.attachments for request in script.requests] == [[], files, files]
    assert {(a.media_type, a.data) for each in results for a in each.attachments} == set(files)


async def test_a_large_result_of_its_own_tools_is_cut_and_can_be_paged(scenario, project):
    (project / "long.txt").write_text("".join(f"{'a' * 70} {n}\n" for n in range(1000)))
    read = Call.raw("Read", '{"file_path": "long.txt"}', id="first")
    page = Call("read_tool_result", call_id="first", offset=49152)
    script = scenario.profile("reviewer", read, page, "Fine.", cwd=project)
    whole, _ = (await scenario.run("reviewer")).transcript.results
    cut, rest = script.requests[2].results
    assert ["a 700" in each.text for each in (whole, cut, rest)] == [True, False, True]
    assert ["read_tool_result" in each.tools for each in script.requests] == [False, True, True]


@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "claude-opus-5"])
async def test_reasoning_goes_back_until_claude_codes_own_instructions_change(
    scenario, project, model
):
    steps = [Reply("Fine.", reasoning="A thought."), "Yes.", "Still."]
    options = {"cwd": project, "model": model, "settings": {"project_instructions": True}}
    script = scenario.profile("reviewer", *steps, **options)
    async with scenario.running("reviewer") as job:
        await job.wait()
        await (job := await job.follow_up("Sure?")).wait()
        (project / "AGENTS.md").write_text("Be brief.")
        await (await job.follow_up("And now?")).wait()
    sent = [json.dumps(request.body) for request in script.requests]
    assert ["A thought." in body for body in sent] == [False, True, False]
    assert [body.count(f"working directory: {project}") for body in sent] == [1, 1, 1]


async def test_a_file_read_in_an_earlier_run_can_be_edited(scenario, project):
    edit = Call("Edit", file_path="app.py", old_string="1", new_string="2")
    steps = [Call("Read", file_path="app.py"), "Read.", edit, "Done."]
    scenario.profile("coder", *steps, cwd=project, approval="allow")
    async with scenario.running("coder") as job:
        await job.wait()
        await (await job.follow_up("Change it.")).wait()
    assert (project / "app.py").read_text() == "print(2)\n"


def test_cache_writes_for_an_hour_and_the_tier_are_read():
    usage = {
        "input_tokens": 1,
        "cache_creation_input_tokens": 30,
        "cache_creation": {"ephemeral_1h_input_tokens": 20},
        "service_tier": "priority",
    }
    ending = {"stop_reason": "refusal", "stop_details": {"explanation": "It's private."}}
    events = [
        {"type": "message_start", "message": {"usage": usage}},
        {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 4}},
        {"type": "message_stop"},
    ]
    reply = wire.read(events, "")
    assert reply.tokens == Tokens(31, 4, 0, 30, 20, "priority")
    assert (reply.finish, reply.text) == ("refusal", "It's private.")
