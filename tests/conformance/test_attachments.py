import base64

import pytest

from kedi_actors import Attachment, SubagentFailed, tool
from tests.model_server import Hold, Status

pytestmark = pytest.mark.needs("attachments")

# A real picture, of one pixel, since some backends decode what they are given.
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8"
PIXEL += "z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
PNG = Attachment(base64.b64decode(PIXEL), "image/png")
PDF = Attachment(b"%PDF-1.4\n%%EOF\n", "application/pdf")


def sent(request):
    assert PIXEL not in request.text
    return [Attachment(data, media_type) for media_type, data in request.attachments]


@pytest.fixture
def files(backend):
    return [PNG, PDF] if backend.takes_pdfs else [PNG]


async def test_those_of_a_task_reach_the_model_and_stay_in_the_conversation(scenario, files):
    script = scenario.profile("reviewer", "Seen.", "Still there.")
    async with scenario.scope() as agents:
        await (job := await agents.start("reviewer", ["Compare these.", *files])).wait()
        await (await job.follow_up("And now?")).wait()
    assert [sent(request) for request in script.requests] == [files, files]
    assert "Compare these." in script.requests[0].text


async def test_those_of_a_redirect_reach_the_model(scenario):
    script = scenario.profile("reviewer", hold := Hold(), "Seen.")
    async with scenario.running("reviewer") as job:
        await hold.reached()
        await job.send(["Look at this instead.", PNG], interrupt=True)
        await job.wait()
    assert sent(script.requests[-1]) == [PNG]


async def test_those_of_a_result_reach_the_model(scenario, backend, files):
    @tool(risk="read_only")
    def capture():
        """Take a screenshot."""
        return ["The login page.", *files]

    script = scenario.profile("reviewer", backend.call("capture"), "Seen.", tools=[capture])
    await scenario.run("reviewer")
    assert sent(script.requests[-1]) == files
    assert "The login page." in script.requests[-1].results[0].text


@pytest.mark.wire("chat")
async def test_those_of_a_result_reach_a_model_that_takes_no_input_after_one(scenario, backend):
    @tool(risk="read_only")
    def capture():
        """Take a screenshot."""
        return PNG

    script = scenario.profile("reviewer", backend.call("capture"), "Seen.", tools=[capture])
    script.like_mistral = True
    await scenario.run("reviewer")
    assert sent(script.requests[-1]) == [PNG]


async def test_a_model_that_cannot_take_one_says_so(scenario):
    scenario.profile("reviewer", lambda _: Status(400, message="This model has no vision."))
    async with scenario.scope() as agents:
        job = await agents.start("reviewer", ["Look.", PNG])
        with pytest.raises(SubagentFailed, match=r"didn't take an attachment.*no vision"):
            await job.wait()
