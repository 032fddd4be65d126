"""The benchmarks notice work that wasn't done. `python -m benchmarks --quick` runs the rest."""

import itertools
import json

import pytest

from benchmarks.steps import script, server
from benchmarks.steps.by_hand import PROTOCOLS
from benchmarks.stops.trial import FAULTS
from benchmarks.stops.worker import Trials


def request(name, steps, done, stream=False, edit=str):
    protocol = PROTOCOLS[name]
    history = [*protocol.opening, {"role": "user", "content": script.task(steps, agents=1)}]
    for number in range(1, done + 1):
        arguments = json.dumps({"number": number})
        history += protocol.step(script.REMARK, f"call_{number}", arguments, script.result(number))
    body = json.dumps({"stream": stream, protocol.history: history, **dict(protocol.setup)})
    return server.respond(f"/v1/{protocol.path}".encode(), edit(body).encode())[1].decode()


@pytest.mark.parametrize("name", PROTOCOLS)
def test_a_result_that_was_cut_is_asked_for_again(name):
    assert "call_3" in request(name, steps=3, done=2)
    assert "call_2" in request(name, steps=3, done=2, edit=lambda b: b.replace("<end>", "", 1))


@pytest.mark.parametrize("name", PROTOCOLS)
def test_the_last_request_must_have_the_whole_history(name):
    assert script.answer(2) in request(name, steps=2, done=2)
    with pytest.raises(AssertionError, match="remark"):
        request(name, steps=2, done=2, edit=lambda body: body.replace(script.REMARK, "Next.", 1))


@pytest.mark.parametrize("name", PROTOCOLS)
def test_a_streamed_reply_has_twenty_or_thirty_events(name):
    assert 20 <= request(name, steps=2, done=1, stream=True).count("data: ") <= 30


async def test_a_careless_runtime_trips_every_counter_of_the_long_trial():
    trials = Trials("control")
    await trials.play(itertools.count(), stops=300)
    assert trials.faults.keys() >= {*FAULTS}
    assert trials.failures.keys() <= {*range(trials.counts["trials"])}


async def test_the_long_trial_makes_its_stops_on_the_default_adapter():
    trials = Trials("direct")
    await trials.play(itertools.count(), stops=40)
    assert trials.failures == {}
    assert trials.counts["stops"] >= 40
