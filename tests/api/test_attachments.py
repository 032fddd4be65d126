import pytest

from kedi_actors import (
    Attachment,
    CapabilityError,
    KediRuntime,
    Profile,
    ProfileError,
    SubagentFailed,
    Transcript,
)
from kedi_actors.adapter import ProviderError
from kedi_actors.testing import ScriptedModel, call
from tests.actors.tools import Park, scripted, settle, worker
from tests.api.profiles import echo

PNG, PDF = Attachment(b"\x89PNG one", "image/png"), Attachment(b"%PDF two", "application/pdf")
LARGE = Attachment(bytes(20 * 1024 * 1024), "image/png")


@pytest.mark.parametrize(
    ("task", "text"),
    [
        (["Compare.", PNG, PDF], "Compare."),
        ([PNG, PDF, "Compare."], "Compare."),
        (
            ["This:", PNG, "And this:", PDF],
            "This:\n\n[attachment 1]\n\nAnd this:\n\n[attachment 2]",
        ),
        ([PNG, PDF], "[attachment 1]\n\n[attachment 2]"),
    ],
)
async def test_a_task_may_mix_text_and_attachments(task, text):
    runtime, model = worker("Done.")
    transcript = (await runtime.run("worker", task)).transcript
    [message] = model.requests[0].messages
    assert (message.text, message.attachments) == (text, (PNG, PDF))
    assert Transcript.from_json(transcript.to_json()) == transcript
    assert "attached: image/png, 8 bytes" in str(transcript)


async def test_messages_have_limits_of_their_own_for_attachments():
    runtime, model = worker(call("park"), "Done.", tools=[Park().tool])
    async with runtime.subagents() as agents:
        job = await agents.start("worker", "Go.")
        await settle()
        too_much = [[LARGE, LARGE], [PNG] * 21, [LARGE], [LARGE], [LARGE], [LARGE]]
        reasons = [(await job.send(each)).reason for each in too_much]
        assert reasons == ["input_too_large"] * 2 + [None] * 3 + ["queue_full"]
        await job.send(["Look.", PDF], interrupt=True)
        await job.wait()
        with pytest.raises(ProfileError, match="up to 20 attachments"):
            await job.follow_up([LARGE, LARGE])
    assert model.requests[1].messages[-1].attachments == (PDF,)


async def test_they_are_stored_even_before_they_are_sent(tmp_path):
    model = ScriptedModel("Done.")
    runtime = scripted(Profile("a", model=model), subagent_state_path=tmp_path / "state.json")
    async with runtime.subagents(owner="k", fail_closed=False) as agents:
        (await agents.start("a", ["Describe.", PNG]))._run.cancel("it was too soon")
    del agents
    runtime = scripted(Profile("a", model=model), subagent_state_path=tmp_path / "state.json")
    async with runtime.subagents(owner="k") as agents:
        await (await agents.tasks()[0].resume()).wait()
    assert model.requests[0].messages[0].attachments == (PNG,)


async def test_an_adapter_that_cannot_take_one_says_so():
    from kedi_adapters import ACPAdapter

    history = (await worker("Seen.")[0].run("worker", ["Look.", PNG])).transcript

    class Blind(ScriptedModel):
        capabilities = ACPAdapter.capabilities

    model = ScriptedModel(echo)
    runtime = KediRuntime([Profile("a")], adapter=Blind(), model=model)
    with pytest.raises(CapabilityError, match="can't take attachments"):
        await runtime.run("a", ["Look.", PNG])
    await runtime.run("a", "And?", history=history)
    assert "can't take it: image/png" in model.requests[0].user_texts[0]


async def test_one_that_the_model_refuses_fails_one_turn_and_not_the_session():
    def blind(request):
        if any(message.attachments for message in request.messages):
            return ProviderError("image input is not supported", 400)
        return request.user_texts[0]

    async with worker(blind)[0].subagents() as agents:
        session = await agents.session("worker")
        await session.send(["Look.", PNG])
        with pytest.raises(SubagentFailed, match=r"didn't take an attachment.*not supported"):
            await session.reply()
        await session.send("Never mind.")
        assert "Left out" in (await session.reply()).output


def test_a_file_gets_its_type_from_its_name(tmp_path):
    for name, media_type in [
        ("a.JPG", "image/jpeg"),
        ("b.webp", "image/webp"),
        ("c.pdf", "application/pdf"),
    ]:
        (tmp_path / name).write_bytes(b"data")
        assert Attachment.from_path(tmp_path / name) == Attachment(b"data", media_type)


@pytest.mark.parametrize(
    ("data", "media_type", "problem"),
    [
        ("photo.png", "image/png", "from_path"),
        (b"", "image/png", "is empty"),
        (b"PK", "application/zip", "not 'application/zip'"),
    ],
)
def test_what_no_model_takes_is_refused(data, media_type, problem):
    with pytest.raises(ValueError, match=problem):
        Attachment(data, media_type)
