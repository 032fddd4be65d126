"""What `direct` and `pydantic` make of unusual responses."""

import threading

import pytest
import trio
from pydantic_ai.messages import (
    BinaryContent,
    FilePart,
    ModelResponse,
    NativeToolCallPart,
    NativeToolReturnPart,
    TextPart,
    ThinkingPart,
)
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.usage import RequestUsage

from kedi_actors import (
    Attachment,
    KediRuntime,
    Profile,
    SubagentCancelled,
    SubagentFailed,
    Transcript,
    tool,
)
from kedi_actors.loop import retries
from kedi_adapters import DirectAdapter
from tests.conformance.backend import CHAT, MESSAGES, RESPONSES
from tests.conformance.fixtures import TASK, Scenario, Tools
from tests.model_server import Call, Reply, Text


def submit(value):
    return Call("submit_result", task_summary="Done.", final_result=value)


async def test_the_providers_own_phases_tell_commentary_from_the_answer(server, adapter):
    scenario = Scenario(server, adapter(RESPONSES))
    said = [Text("Hm.", "commentary"), Text("Fine.", "final_answer"), Text("Bye.", "commentary")]
    scenario.profile("reviewer", Reply(*said))
    async with scenario.running("reviewer") as job:
        assert (await job.wait()).output == "Fine."
    expected = [("commentary", "Hm."), ("commentary", "Bye."), ("final", "Fine.")]
    assert scenario.events.messages(job) == expected


async def test_text_blocks_of_one_message_are_one_answer(server, adapter):
    scenario = Scenario(server, adapter(MESSAGES))
    scenario.profile("reviewer", ["It is ", "fine."])
    assert (await scenario.run("reviewer")).output == "It is fine."


@pytest.mark.parametrize("model", [CHAT, MESSAGES])
async def test_broken_json_and_a_repeated_call_id_still_get_a_result_each(server, adapter, model):
    scenario, tools = Scenario(server, adapter(model)), Tools()
    calls = [Call.raw("read", text, id="same") for text in ('{"path": "a"}', '{"path": ')]
    script = scenario.profile("reviewer", calls, "Fine.", tools=tools.all)
    await scenario.run("reviewer")
    good, bad = script.requests[1].results
    assert (good.text, tools.log) == ("text of a", ["read a"])
    assert "JSON" in bad.text


async def test_a_result_given_beside_other_calls_is_not_the_last_word(scenario):
    tools = Tools()
    steps = [[submit(1), Call("read", path="a")], submit(2)]
    script = scenario.profile("reviewer", *steps, tools=tools.all)
    assert (await scenario.run("reviewer", output_type=int)).output == 2
    assert "Call submit_result alone" in script.requests[1].results[0].text
    assert tools.log == ["read a"]


async def test_a_text_run_has_no_result_tool(scenario):
    script = scenario.profile("reviewer", submit(1), "One.")
    assert (await scenario.run("reviewer")).output == "One."
    assert "no tool named" in script.requests[1].results[0].text


@pytest.mark.parametrize(
    ("reason", "message"), [("length", "max_tokens"), ("content_filter", "filter")]
)
async def test_an_answer_that_the_provider_cut_short_is_not_published(adapter, reason, message):
    async def respond(messages, info):
        return ModelResponse([TextPart("It is safe to")], finish_reason=reason)

    with pytest.raises(SubagentFailed, match=message):
        await adapter(FunctionModel(respond)).invoke(TASK)


@pytest.mark.parametrize("model", [CHAT, RESPONSES, MESSAGES])
async def test_a_call_that_the_provider_cut_short_is_not_run(server, adapter, model):
    scenario, tools = Scenario(server, adapter(model)), Tools()
    scenario.profile("reviewer", Reply(Call("read", path="a"), ending="length"), tools=tools.all)
    with pytest.raises(SubagentFailed, match="max_tokens"):
        await scenario.run("reviewer")
    assert not tools.log


def playing(*responses):
    """A model that gives these responses, and the list of the histories that it's sent."""
    heard = []

    async def respond(messages, info):
        heard.append(list(messages))
        return responses[len(heard) - 1]

    return FunctionModel(respond), heard


async def test_a_providers_own_data_goes_back_exactly_even_from_json(adapter):
    own = {"provider_name": "acme", "provider_details": {"signature": "c2ln"}}
    parts = [
        ThinkingPart("Hm.", id="rs_1", signature="signed", **own),
        NativeToolCallPart("search", {"for": "x"}, "ws_1", **own),
        NativeToolReturnPart("search", [{"url": "a"}], "ws_1", **own),
        FilePart(BinaryContent(b"\xff\x00", media_type="application/pdf"), **own),
        TextPart("It is ", id="msg_1", **own),
        ThinkingPart("Is it?", **own),
        TextPart("fine.", id="msg_1", **own),
    ]
    first = ModelResponse(parts, provider_name="acme", provider_response_id="resp_1")
    model, heard = playing(first, ModelResponse([TextPart("Sure.")]))
    runtime = KediRuntime([Profile("a")], adapter=adapter(model))
    result = await runtime.run("a", TASK)
    await runtime.run("a", "Sure?", history=Transcript.from_json(result.transcript.to_json()))
    replayed = heard[1][1]
    assert (result.output, replayed.parts) == ("It is fine.", parts)
    assert (replayed.provider_name, replayed.provider_response_id) == ("acme", "resp_1")


@pytest.mark.parametrize(
    ("report", "notices"),
    [
        ({"provider_name": "groq"}, 1),
        ({"provider_details": {"finish_reason": "MALFORMED_FUNCTION_CALL"}}, 1),
        ({"provider_details": {"finish_reason": "error"}}, 0),
    ],
    ids=["groq", "gemini", "openrouter"],
)
async def test_a_reply_that_ends_in_an_error_is_asked_for_again(adapter, report, notices):
    broken = ModelResponse([TextPart("<function=")], finish_reason="error", **report)
    model, heard = playing(broken, ModelResponse([TextPart("Fine.")]))
    assert await adapter(model).invoke(TASK) == "Fine."
    assert repr(heard[1]).count("Your tool call was malformed") == notices


async def test_a_background_job_is_one_request_and_is_cancelled_with_its_run(adapter):
    running = ModelResponse([], state="suspended", provider_response_id="job_1")
    model, heard = playing(running, running, ModelResponse([TextPart("Fine.")]), running)
    waiting, cancelled = threading.Event(), []

    def delay(response):
        if len(heard) < 4:
            return 0.001
        waiting.set()
        return 60

    async def cancel(response):
        cancelled.append(response.provider_response_id)

    model.continuation_delay, model.cancel_suspended_response = delay, cancel
    async with KediRuntime([Profile("a")], adapter=adapter(model)).subagents() as agents:
        result = await (await agents.start("a", TASK)).wait()
        assert (result.output, result.usage.requests) == ("Fine.", 1)
        job = await agents.start("a", TASK)
        await trio.to_thread.run_sync(waiting.wait)
        await job.cancel()
        with pytest.raises(SubagentCancelled):
            await job.wait()
    assert cancelled == ["job_1"]


async def test_a_reply_is_priced_by_its_tier_and_its_cache_writes(adapter):
    usage = RequestUsage(input_tokens=9, cache_write_tokens=5, cache_write_1h_tokens=3)
    details = {"service_tier": "priority"}
    model, _ = playing(ModelResponse([TextPart("Fine.")], usage=usage, provider_details=details))
    result = await KediRuntime([Profile("a")], adapter=adapter(model)).run("a", TASK)
    *_, reply = result.transcript
    assert (reply.tokens.cache_write_1h, reply.tokens.service_tier) == (3, "priority")


@pytest.mark.parametrize("stream", [False, True])
async def test_an_error_with_a_number_for_a_code_is_judged_by_it(
    server, adapter, stream, monkeypatch
):
    monkeypatch.setattr(retries, "FIRST_PAUSE_SECONDS", 0.001)
    scenario = Scenario(server, adapter(RESPONSES))
    script = scenario.profile("a", *(Reply(ending="error", error_code=n) for n in (502, 402)))
    with pytest.raises(SubagentFailed, match=r"402.*No\."):
        await scenario.run("a", stream=stream)
    assert len(script.requests) == 2


async def test_the_messages_of_a_streamed_reply_are_kept_apart(server, adapter):
    scenario = Scenario(server, adapter(RESPONSES))
    scenario.profile("a", [Text("Let me see.", "commentary"), Text("Fine.", "final_answer")])
    async with scenario.running("a", stream=True) as job:
        assert "".join([delta.text async for delta in job.stream()]) == "Let me see.\n\nFine."
        assert (await job.wait()).output == "Fine."


async def test_a_model_that_cannot_stream_gives_its_reply_whole(adapter):
    model, _ = playing(ModelResponse([TextPart("Fine.")]))
    async with KediRuntime([Profile("a")], adapter=adapter(model)).subagents() as agents:
        job = await agents.start("a", TASK, stream=True)
        assert [delta.text async for delta in job.stream()] == ["Fine."]
        await job.wait()


async def test_a_model_known_to_take_no_pdf_says_so_and_goes_on(server):
    model = OpenAIChatModel("gpt-4o-mini", profile={"openai_chat_supports_document_input": False})
    script = server.script("", "Fine.")
    async with KediRuntime([Profile("a")], model=model).subagents() as agents:
        session = await agents.session("a")
        await session.send(["Read it.", Attachment(b"%PDF", "application/pdf")])
        with pytest.raises(SubagentFailed, match="didn't take an attachment"):
            await session.reply()
        await session.send("Never mind.")
        await session.reply()
    assert "Left out" in script.requests[0].text


@pytest.mark.parametrize("ending", ["nothing", "error"])
async def test_a_stream_that_breaks_off_is_charged_what_it_had_reported(
    server, ending, monkeypatch
):
    monkeypatch.setattr(retries, "FIRST_PAUSE_SECONDS", 0.001)
    scenario = Scenario(server, DirectAdapter(MESSAGES))
    scenario.profile("a", Reply("Ha", input_tokens=500, ending=ending), "Whole.")
    assert (await scenario.run("a", stream=True)).usage.input_tokens == 510


async def test_a_results_image_and_the_input_after_it_are_one_message(server, adapter):
    @tool(risk="read_only")
    async def capture():
        """Take a screenshot."""
        await job.send("And the footer.")
        return ["The page.", Attachment(b"\x89PNG\r\n\x1a\n", "image/png")]

    scenario = Scenario(server, adapter(CHAT))
    script = scenario.profile("a", Call("capture"), "Seen.", tools=[capture])
    async with scenario.running("a") as job:
        await job.wait()
    last = script.requests[-1]
    assert (len(script.requests), len(last.attachments), server.refusals) == (2, 1, [])
    assert "The page." in last.results[0].text
    assert last.user_texts[-1].endswith("And the footer.")
