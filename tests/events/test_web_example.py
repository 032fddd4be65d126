import contextlib
import http.client
import json
import signal

import pytest

from kedi_actors import Transcript
from tests.programs import finish, start_program

LONG = "Tell me " + "more and " * 200


@contextlib.contextmanager
def serving(folder, words=None):
    """The search ends once the file `notes` exists, and the stand-in halts after `words` words."""
    server = start_program(f"""
        import asyncio, itertools, os, runpy, sys

        async def paced(seconds, result=None, sleep=asyncio.sleep, count=itertools.count(1)):
            caller = sys._getframe(1).f_code.co_name
            if caller == "search_notes":
                while not os.path.exists("{folder}/notes"):
                    await sleep(0.01)
            elif caller == "stand_in" and next(count) == {words}:
                await asyncio.Future()
            else:
                return await sleep(seconds, result)

        asyncio.sleep = paced
        sys.argv[1:] = ["--port", "0", "--store", "sqlite:///{folder}/chats.db"]
        runpy.run_path("docs/examples/web_server.py", run_name="__main__")
    """)
    try:
        yield Client(server)
    finally:
        server.send_signal(signal.SIGTERM)
        done = finish(server)
    assert done.stderr == ""


class Client:
    def __init__(self, server):
        self.server, self._address = server, server.stdout.readline().strip().rpartition("//")[2]

    def open(self, method, path, body=None):
        connection = http.client.HTTPConnection(self._address, timeout=30)
        connection.request(method, path, body, {"Connection": "close"})
        return connection.getresponse()

    def post(self, path, body=None):
        with self.open("POST", path, body) as response:
            return json.load(response)

    def history(self, user):
        with self.open("GET", f"/{user}/history") as response:
            return Transcript.from_json(response.read())


def answer(replies):
    return json.loads(replies.readline())["answer"].strip()


def read_until(feed, is_last):
    """The text of the deltas up to the one that is the last."""
    said = ""
    for delta in map(json.loads, feed):
        said += delta["text"]
        if is_last(delta):
            return said
    raise AssertionError(f"The feed ended after {said!r}.")


def test_users_chat_correct_stop_and_get_research_and_come_back_after_a_restart(tmp_path):
    with serving(tmp_path) as client:
        feed, replies = client.open("GET", "/ada/feed"), client.open("GET", "/ada/replies")
        client.post("/ada/say", "Research nurseries.")
        assert answer(replies) == "The researcher is on it."

        client.post("/ada/say", LONG)
        read_until(feed, lambda delta: "more" in delta["text"])
        assert client.post("/ada/correct", "Less.")["status"] == "interrupt_requested"
        read_until(feed, lambda delta: delta["abandoned"])
        assert read_until(feed, lambda delta: "Less." in delta["text"]) == "I was told: Less. "

        client.post("/bo/say", "Hello.")
        (tmp_path / "notes").touch()
        while "ada has three notes" not in str(client.history("ada")):
            answer(replies)

        with client.open("GET", "/bo/feed") as other:
            read_until(other, lambda delta: "Hello." in delta["text"])
            client.post("/bo/say", LONG)
            read = read_until(other, lambda delta: "more" in delta["text"])
            assert client.post("/bo/stop") == {"stopped": True}
            read += read_until(other, lambda delta: delta["abandoned"])
        assert "isn't blank" in client.post("/bo/say", " ")["error"]
    with feed, replies:  # They were open as the server stopped, and have ended properly.
        assert b"Hello" not in feed.read() + replies.read()

    with serving(tmp_path) as client:
        client.post("/bo/say", "Carry on.")
        with client.open("GET", "/bo/replies") as replies:
            said = answer(replies)
            if said == "I was told: Hello.":  # That turn had ended, and nobody had its answer.
                said = answer(replies)
            assert said == "I was told: Carry on."
        history = client.history("bo")
    [cut_off] = [entry for entry in history if getattr(entry, "finish", None) == "cut_off"]
    assert read == cut_off.text
    assert "nurseries" not in str(history)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_a_second_worker_goes_on_with_the_answer_and_the_feed_of_one_that_ends(tmp_path, ending):
    with serving(tmp_path, words=6) as first, serving(tmp_path) as second:
        first.post("/ada/say", "Tell me " + "more and " * 10)
        with second.open("GET", "/ada/feed") as feed, second.open("GET", "/ada/replies") as replies:
            read_until(feed, lambda delta: "more" in delta["text"])
            first.server.send_signal(ending)
            read_until(feed, lambda delta: delta["abandoned"])
            said = answer(replies)
            assert read_until(feed, lambda delta: "finished." in delta["text"]).strip() == said
        assert "Tell me more" in str(second.history("ada"))
