"""The order in which the calls of one reply run. Each call takes one second on a virtual clock."""

import pytest
import trio

from kedi_actors import ApprovalDecision, ProfileError, tool
from kedi_actors.testing import call
from tests.api.profiles import after, agent, delegate, scripted


class Clerk:
    def __init__(self, *calls, approval="allow"):
        self.began = {}

        async def work(name):
            self.began[name] = trio.current_time()
            await trio.sleep(1)
            if name == "broken":
                raise OSError("the disk is gone")

        @tool(risk="read_only")
        async def read(name: str):
            await work(name)

        async def write(name: str):
            await work(name)

        @tool(parallel=True)
        async def mail(name: str):
            await work(name)

        @tool(risk=lambda given: "read_only" if given["name"].startswith("get") else "sensitive")
        async def http(name: str):
            await work(name)

        steps = [call(c[0], name=c[1]) if isinstance(c, tuple) else c for c in calls]
        options = {"tools": [read, write, mail, http], "approval": approval}
        clerk = agent("clerk", steps, "Done.", subagents=["helper"], **options)
        self.model, self.runtime = clerk.model, scripted(clerk, agent("helper", after(2.5, "Hi.")))

    async def starts(self):
        await self.runtime.run("clerk", "Go.")
        return self.began


async def test_a_write_waits_for_earlier_calls_and_holds_up_later_ones(autojump_clock):
    kinds = ["read", "mail", "write", "write", "read", "mail", "mail"]
    starts = await Clerk(*zip(kinds, "abcdefg", strict=True)).starts()
    assert [starts[name] for name in "abcdefg"] == [0, 0, 1, 2, 3, 3, 3]


async def test_a_risk_function_decides_call_by_call(autojump_clock):
    clerk = Clerk(*[("http", name) for name in ("get a", "get b", "put", "get c")])
    assert await clerk.starts() == {"get a": 0, "get b": 0, "put": 1, "get c": 2}


async def test_the_risk_after_an_edit_is_the_one_that_counts(autojump_clock):
    async def handler(request):
        if request.arguments["name"] != "get a":
            return ApprovalDecision.allow()
        await trio.sleep(5)
        return ApprovalDecision.edit({"name": "put"})

    clerk = Clerk(("http", "get a"), ("read", "b"), approval=handler)
    assert await clerk.starts() == {"put": 5, "b": 6}


async def test_approvals_are_asked_at_once_and_their_answers_reorder_nothing(autojump_clock):
    async def handler(request):
        await trio.sleep({"a": 10, "b": 1, "c": 9}[request.arguments["name"]])
        return ApprovalDecision.allow()

    clerk = Clerk(*[("write", name) for name in "abc"], approval=handler)
    assert await clerk.starts() == {"a": 10, "b": 11, "c": 12}


async def test_a_read_that_waits_for_approval_holds_up_no_other_read(autojump_clock):
    async def handler(request):
        await trio.sleep(10 if request.arguments["name"] == "a" else 0)
        return ApprovalDecision.allow()

    assert await Clerk(("read", "a"), ("read", "b"), approval=handler).starts() == {"a": 10, "b": 0}


async def test_a_call_that_fails_or_never_runs_neither_blocks_nor_frees_the_next(autojump_clock):
    async def handler(request):
        denied = request.arguments["name"] == "denied"
        return ApprovalDecision.deny() if denied else ApprovalDecision.allow()

    calls = [("write", "broken"), ("write", "denied"), call("write"), call("shred"), ("write", "z")]
    assert await Clerk(*calls, approval=handler).starts() == {"broken": 0, "z": 1}


async def test_delegation_neither_waits_nor_is_waited_for(autojump_clock):
    clerk = Clerk(("write", "a"), delegate("helper"), delegate("helper"), ("write", "b"))
    assert await clerk.starts() == {"a": 0, "b": 1}
    assert trio.current_time() == 2.5


async def test_a_call_that_is_waiting_at_a_redirect_never_starts(autojump_clock):
    clerk = Clerk(*[("write", name) for name in "abc"])
    async with clerk.runtime.subagents() as agents:
        job = await agents.start("clerk", "Go.")
        await trio.sleep(1.5)
        await job.send("Stop.", interrupt=True)
        await job.wait()
    done, cut_off, waiting = clerk.model.requests[-1].results
    assert list(clerk.began) == ["a", "b"]
    assert not done.is_error
    assert "effects unknown" in cut_off.text
    assert "never started" in waiting.text


def test_parallel_must_be_true_or_false():
    with pytest.raises(ProfileError, match="parallel must be True or False"):
        tool(parallel="no")
