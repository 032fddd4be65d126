"""A session that outgrows its model's context, on the adapters that have a history of their own."""

import itertools

import psutil
import pytest

from kedi_adapters import ClaudeAdapter, CodexAdapter, LangChainAdapter
from tests.adapters.harnesses.fixtures import RootScenario
from tests.conformance.backend import MESSAGES, RESPONSES
from tests.conformance.fixtures import Tools
from tests.model_server import Call, Reply, Status

WINDOW = 3000
ADAPTERS = [ClaudeAdapter(MESSAGES), CodexAdapter("house-model"), LangChainAdapter(RESPONSES)]


@pytest.mark.parametrize("adapter", ADAPTERS, ids=lambda adapter: adapter.name)
async def test_it_is_compacted_once_for_good_and_holds_no_process_while_idle(server, adapter):
    numbers, before = itertools.count(1), set(psutil.Process().children(recursive=True))

    def respond(request):
        if (used := len(request.text) // 3) > WINDOW:
            return Status(400, message=f"prompt is too long: {used} tokens")
        if request.items[-1].kind == "user":
            return Reply(Call("read", path="a"), input_tokens=used)
        return Reply(f"Answer {next(numbers)}.".ljust(3200, "."), input_tokens=used)

    scenario = RootScenario(server, adapter)
    script = scenario.profile("helper", respond, tools=Tools().all)
    notes = server.script("You write the notes", lambda _: "Backups so far.")
    async with scenario.scope() as agents:
        session = await agents.session("helper", key="k")
        for turn in range(1, 6):
            await session.send(f"Question {turn}?")
            assert (await session.reply()).output.startswith(f"Answer {turn}.")
            assert set(psutil.Process().children(recursive=True)) <= before
        assert "Answer 1." in session.transcript.to_json()
    summarized = ["Backups so far." in each.text for each in script.requests]
    assert summarized == sorted(summarized) and summarized[-1]
    assert "Answer 1." not in script.requests[-1].text
    assert all(not each.tools and len(each.system) < 600 for each in notes.requests)
    assert not server.refusals
