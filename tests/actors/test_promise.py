"""Random commands against a tree of random models, with the promise checked at every event.

Old work never overlaps new work, no finished tool result is lost, no accepted message vanishes
unreported, and nothing is left at the end. After any mix of redirects, cancels, limits and
deadlines, every finished call is in a transcript that its owner can reach, and no resume runs one
again.
"""

import collections
import contextlib
import itertools
import json
import threading

import attrs
import pytest
import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st

from kedi_actors import (
    BudgetExceeded,
    CleanupTimeout,
    KediError,
    Profile,
    SubagentError,
    SubagentUsageLimits,
    current_run,
    tool,
)
from kedi_actors.adapter import Reply
from kedi_actors.observe import events
from kedi_actors.runtime.owner import Owner
from kedi_actors.testing import Request, ScriptedModel, call
from tests.actors.tools import NativeStop, scripted, settle, stragglers_gone

CLEANUP_TIMEOUT = 5

commands = st.lists(
    st.tuples(
        st.sampled_from(
            [
                *("start", "send", "interrupt", "interrupt", "keep", "cancel", "wrap up"),
                *("resume", "resume", "follow up", "step", "tick", "tick", "release"),
            ]
        ),
        st.integers(0, 7),
    ),
    min_size=10,
    max_size=50,
)


@attrs.define
class Run:
    born: tuple[tuple[str, int], ...]
    """Its ancestors, each with the revision that it had when this run started."""
    revision: int = 0
    ending: str | None = None
    kept_children: bool = False
    conversation: str | None = None
    finished: list[str] = attrs.Factory(list)
    inputs: dict[str, list[str]] = attrs.Factory(lambda: collections.defaultdict(list))
    last_read: list[str] = attrs.Factory(list)


class World:
    tools = False

    def __init__(self, random):
        self.random, self.numbers = random, itertools.count()
        self.runs, self.running, self.sent, self.broken = {}, {}, [], []
        self.gate, self.began = threading.Event(), set()
        self.children = {}

    def expect(self, holds, problem):
        if not holds:  # Raising would only fail one task.
            self.broken.append(problem)

    def offer(self, batch):
        event = batch[0]
        if getattr(event, "state", None) == "started":
            parent = self.runs.get(event.parent_run_id)
            above = (*parent.born, (event.parent_run_id, parent.revision)) if parent else ()
            self.runs[event.run_id] = Run(above)
            return
        run = self.runs[event.run_id]
        self.expect(not run.ending, f"{event} came after the end")
        run.revision = max(run.revision, event.revision)
        if isinstance(event, events.AgentInputEvent):
            run.inputs[event.message_id].append(event.state)
        elif isinstance(event, events.AgentRunStateEvent):
            run.ending = event.state
            below = [line for line in list(self.running.values()) if event.run_id in dict(line)]
            self.expect(event.state != "cancelled" or not below, f"{below} outlived a cancel")

    @contextlib.contextmanager
    def working(self, name):
        info = current_run()
        self.expect(name not in self.began, f"{name} was run again")
        self.began.add(name)
        self.running[name] = (*self.runs[info.run_id].born, (info.run_id, info.revision))
        try:
            yield
            self.runs[info.run_id].finished.append(name)
        finally:
            del self.running[name]

    def host_tools(self):
        @tool(risk="read_only")
        async def work(name: str, seconds: float, cleanup: float):
            with self.working(name):
                try:
                    await trio.sleep(seconds)
                except trio.Cancelled:
                    with trio.CancelScope(shield=True):
                        await trio.sleep(cleanup)
                    raise
            return name

        @tool(risk="read_only")
        def block(name: str):
            with self.working(name):
                self.gate.wait()
            return name

        return [work, block]

    def release_threads(self):
        gate, self.gate = self.gate, threading.Event()
        gate.set()

    async def respond(self, request):
        await trio.sleep(self.random.choice([0, 0, 1]))
        calls = [self.pick_call(request) for _ in range(self.random.choice([0, 1, 2, 3]))]
        return calls or "Done."

    def check(self, request):
        run = self.runs[request.run_id]
        run.conversation = request.conversation_id
        earlier = [id for id in self.turns_of(run.conversation) if id != request.run_id]
        for line in list(self.running.values()):
            self.expect(not dict(line).keys() & earlier, f"{line} overlaps {request.run_id}")
            if run.kept_children and line[-1][0] != request.run_id:
                continue
            revision = dict(line).get(request.run_id, run.revision)
            self.expect(revision == run.revision, f"{line} overlaps revision {run.revision}")
        kept = [m.text for m in request.results if m.text.startswith("job")]
        finished = self.finished_in(run.conversation)
        self.expect(sorted(kept) == finished, f"{kept} isn't {finished}")
        calls = sum(message.kind == "call" for message in request.messages)
        self.expect(calls == len(request.results), "a call has no result")
        run.last_read = request.user_texts

    def turns_of(self, conversation):
        return [run_id for run_id, run in self.runs.items() if run.conversation == conversation]

    def finished_in(self, conversation):
        return sorted(name for id in self.turns_of(conversation) for name in self.runs[id].finished)

    def pick_call(self, request):
        pick, name = self.random.choice, f"job{next(self.numbers)}"
        options = [
            *[call("work", name=name, seconds=pick([0, 1, 4]), cleanup=pick([0, 0, 2, 2, 7]))] * 3,
            call("block", name=name),
            call("send_parent_message", message=name),
        ]
        if delegate := request.tools.get("delegate_task"):
            child = pick(delegate.parameters["properties"]["subagent"]["enum"])
            background = pick([True, False])
            options += [call("delegate_task", subagent=child, task=name, background=background)] * 4
        if handles := [m.text for m in request.results if m.text.startswith('{"run_id"')]:
            run_id = json.loads(pick(handles))["run_id"]
            options += [
                call("wait_subagent", run_id=run_id),
                call("cancel_subagent", run_id=run_id),
                call("send_subagent_input", task_id=run_id, message=name, interrupt=True),
            ] * 2
        return pick(options)

    def runtime(self):
        world = self

        class Checked(ScriptedModel):
            async def respond(self, request):
                world.check(Request.of(request))
                return await super().respond(request)

        async def stop():
            await trio.sleep(self.random.choice([0, 1, 1, 9]))

        shared = {"model": Checked(self.respond), "tools": self.host_tools()}
        return scripted(
            Profile("owner", subagents=["top", "middle", "harness"]),
            Profile("top", subagents=["middle", "harness"], timeout=20, **shared),
            Profile("middle", subagents=["leaf"], timeout=9, fail_closed=False, **shared),
            Profile("harness", subagents=["leaf"], adapter=NativeStop(stop), timeout=12, **shared),
            Profile("leaf", timeout=5, limits=SubagentUsageLimits(3, 4), **shared),
            cleanup_timeout=CLEANUP_TIMEOUT,
            max_concurrent_requests=3,
        )

    async def obey(self, command, number, agents, nursery):
        jobs = agents.tasks()
        job = jobs[number % len(jobs)] if jobs else None
        if command == "start" or job is None:
            with contextlib.suppress(BudgetExceeded):
                await agents.start(["top", "middle", "harness"][number % 3], "Work.")
        elif command in ("send", "interrupt", "keep"):
            text = f"note{next(self.numbers)}"
            keep = command == "keep"
            self.runs[job.run_id].kept_children |= keep
            receipt = await job.send(text, interrupt=command != "send", keep_children=keep)
            if receipt.status != "rejected":
                self.sent.append((job.run_id, receipt.message_id, text))
        elif command == "wrap up":
            await job.wrap_up(interrupt=number % 2 == 1)
        elif command in ("resume", "follow up"):
            with contextlib.suppress(SubagentError):
                await (job.resume() if command == "resume" else job.follow_up("More."))
        elif command == "cancel":
            nursery.start_soon(self.cancel, job)
        elif command == "step":
            for _ in range(number):
                await trio.lowlevel.checkpoint()
        elif command == "tick":
            await trio.sleep(number / 2)
        else:
            self.release_threads()

    async def cancel(self, job):
        began = trio.current_time()
        await job.cancel()
        assert trio.current_time() - began <= 2 * CLEANUP_TIMEOUT
        with contextlib.suppress(KediError):
            await job.wait()

    def audit_transcript(self, transcript, conversation):
        """It has every call that finished, and its model was told of each child's."""
        results = transcript.results
        kept = sorted(result.text for result in results if result.text.startswith("job"))
        assert kept == self.finished_in(conversation)
        calls = [c.id for entry in transcript if isinstance(entry, Reply) for c in entry.calls]
        assert sorted(calls) == sorted(result.call_id for result in results)
        told, turns = str(transcript), self.turns_of(conversation)
        for run_id, run in self.runs.items():
            if run.born and run.born[-1][0] in turns:
                assert run_id in told
                child = self.children[run_id]
                self.audit_transcript(child.conversation.transcript, child.conversation.id)
                # What a straggler finishes later can be read, but was not there to be told.
                if run.ending != "completed" and not isinstance(child.outcome, CleanupTimeout):
                    assert all(f'"completed": "{name}"' in told for name in run.finished)

    def audit(self):
        assert (self.broken, self.running) == ([], {})
        for run_id, run in self.runs.items():
            assert run.ending
            for states in run.inputs.values():
                assert states in (["admitted", "delivered"], ["admitted", "undelivered"])
            sent = [(run.inputs[id][-1], text) for to, id, text in self.sent if to == run_id]
            delivered = [text for state, text in sent if state == "delivered"]
            ours = [text for _, text in sent]
            assert [text for text in run.last_read if text in ours] == delivered
            assert run.ending != "completed" or len(delivered) == len(sent)


async def play(commands, random, patch):
    world = World(random)
    runtime = world.runtime()
    delegate = Owner.delegate

    async def recording(owner, *args):
        child = await delegate(owner, *args)
        world.children[child.run_id] = child
        return child

    patch.setattr(Owner, "delegate", recording)
    events.listeners.set((world,))
    tasks = trio.lowlevel.current_statistics().tasks_living
    async with (
        runtime.subagents(parent="owner", fail_closed=False) as agents,
        trio.open_nursery() as nursery,
    ):
        for command, number in commands:
            await world.obey(command, number, agents, nursery)
        jobs = agents.tasks()
    world.gate.set()
    await stragglers_gone(runtime)
    await settle()
    world.audit()
    for job in jobs:
        world.audit_transcript(job.transcript, job._run.conversation.id)
    assert runtime.statistics().tasks == ()
    assert trio.lowlevel.current_statistics().tasks_living <= tasks + 1  # It keeps deadlines.


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(commands, st.randoms(use_true_random=True))
def test_the_promise_holds_whatever_happens_when(commands, random):
    with pytest.MonkeyPatch.context() as patch:
        trio.run(play, commands, random, patch, clock=trio.testing.MockClock(autojump_threshold=0))
