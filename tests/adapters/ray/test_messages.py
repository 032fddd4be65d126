"""What crosses between an owner and its worker."""

import pickle
import threading

import pytest

from kedi_actors import BudgetExceeded
from kedi_actors.adapter import CallerCancelled, Input, Prompt, ProviderError, Reply, ToolSpec
from kedi_actors.adapter.remote.messages import Drafts, Failure
from kedi_actors.loop.step import Draft, StartOver
from tests.programs import run_program


def crossed(value):
    return pickle.loads(pickle.dumps(value))


def test_a_request_sends_only_what_the_worker_lacks():
    owner, worker, tools = Drafts(), Drafts(), (ToolSpec("look", "Looks.", {}),)
    task, reply, more = Prompt(inputs=(Input("a" * 10_000),)), Reply("b"), Prompt((), (Input("c"),))
    histories = [(task,), (task, reply, more), (task, Reply("rewritten")), (task,)]

    sent = [owner.shorten(Draft("Work.", messages, (), tools, False)) for messages in histories]
    received = [worker.restore(crossed(each)) for each in sent]

    assert [draft.messages for draft in received] == histories
    assert [len(pickle.dumps(each)) > 10_000 for each in sent] == [True, False, False, False]
    assert received[0].tools[0] is received[-1].tools[0]


@pytest.mark.parametrize("kind", [StartOver, ProviderError, BudgetExceeded, CallerCancelled])
def test_an_error_that_cannot_be_pickled_keeps_its_meaning(kind):
    error = type("Own", (kind,), {"lock": threading.Lock()})("It went wrong.")

    arrived = crossed(Failure.of(error, pickle.dumps)).error()

    assert isinstance(arrived, kind)
    assert (type(arrived).__name__, str(arrived)) == ("Own", "It went wrong.")


def test_writing_an_adapter_loads_neither_end():
    ended = run_program("import sys, kedi_actors.adapter; print(*sys.modules)")

    loaded = set(ended.stdout.split())
    assert "kedi_actors.adapter.remote" in loaded
    assert not loaded & {f"kedi_actors.adapter.remote.{end}" for end in ("slot", "worker")}
    assert not loaded & {"ray", "pydantic"}
