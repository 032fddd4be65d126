"""`langchain` through langchain-ollama, which always streams and has its own words for endings."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from langchain_ollama import ChatOllama

from kedi_actors import Attachment, KediRuntime, Profile, SubagentFailed
from tests.adapters.test_retries import short_pauses  # noqa: F401
from tests.conformance.fixtures import TASK, Tools


def line(content="", done_reason=None, **message):
    message = {"role": "assistant", "content": content, **message}
    return {"model": "m", "message": message, "done": bool(done_reason), "done_reason": done_reason}


@pytest.fixture
def ask():
    streams, bodies = [], []

    class Ollama(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.end_headers()
            self.wfile.writelines(f"{json.dumps(each)}\n".encode() for each in streams.pop(0))

    async def ask(*answers, task=TASK, **options):
        streams.extend(answers)
        model = ChatOllama(model="m", base_url=f"http://127.0.0.1:{server.server_port}")
        profile = Profile("a", tools=Tools().all, **options)
        runtime = KediRuntime([profile], adapter="langchain", model=model)
        return await runtime.run("a", task)

    ask.bodies = bodies
    with HTTPServer(("127.0.0.1", 0), Ollama) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield ask
        server.shutdown()


async def test_a_call_is_run_and_answered(ask):
    call = {"function": {"name": "read", "arguments": {"path": "a"}}}
    result = await ask([line(tool_calls=[call]), line("", "stop")], [line("Fine.", "stop")])
    assert (result.output, result.transcript.results[0].text) == ("Fine.", "text of a")


async def test_a_model_that_takes_no_pdf_says_so(ask):
    with pytest.raises(SubagentFailed, match="didn't take an attachment"):
        await ask(task=["Read it.", Attachment(b"%PDF-1.4", "application/pdf")])


async def test_an_effort_is_sent_under_ollamas_name_for_it(ask):
    await ask([line("Fine.", "stop")], effort="low")
    assert ask.bodies[0]["think"] == "low"


async def test_an_answer_that_reached_the_limit_is_not_published(ask):
    with pytest.raises(SubagentFailed, match="output limit"):
        await ask([line("It is safe to"), line("", "length")])


@pytest.mark.parametrize("end", [[], [{"error": "the runner stopped"}]], ids=["closed", "error"])
@pytest.mark.usefixtures("short_pauses")
async def test_a_stream_that_breaks_off_is_tried_again(ask, end):
    result = await ask([line("It is safe to"), *end], [line("Fine.", "stop")])
    assert (result.output, result.usage.requests) == ("Fine.", 2)
