import asyncio
import importlib
import json
import os
import threading

import pytest
import trio.testing

from kedi_actors import (
    AgentEventChannel,
    AgentToolEvent,
    ApprovalDecision,
    KediRuntime,
    Profile,
    ProfileError,
    SubagentCancelled,
    SubagentFailed,
    Transcript,
    observe_agent_events,
)
from kedi_actors.adapter import Input, Reply
from kedi_actors.testing import ScriptedAdapter
from kedi_adapters import PydanticAdapter, RayAdapter
from tests.adapters.ray.inside.processes import gone
from tests.adapters.ray.tools import (
    TOOLS,
    Forgetful,
    Harness,
    Obedient,
    Unreliable,
    on_ray,
    plan,
    results,
)
from tests.programs import run_program


async def test_tools_run_in_the_worker_once_the_owner_has_approved_them(tmp_path):
    asked = []

    def approve(request):
        asked.append(request.tool_name)
        edit = request.tool_name == "echo"
        return (
            ApprovalDecision.edit({"words": "ça" * 200_000}) if edit else ApprovalDecision.allow()
        )

    profile = Profile("agent", tools=TOOLS, approval=approve, cwd=tmp_path)
    calls = ["where", ("echo", {"words": "a"}), "library", "on_asyncio", "leave", "start_a_run"]
    calls.append("spill")
    async with KediRuntime([profile], adapter=on_ray()).subagents() as agents:
        job = await agents.start("agent", plan(*calls))
        where, _, library, run_id, left, started, spilt = await results(job)

    where = json.loads(where)
    # The model is shown only a part of so large a result.
    [echoed] = [each.text for each in job.transcript if getattr(each, "tool_name", "") == "echo"]
    assert where["pid"] != os.getpid()
    assert (where["run_id"], where["revision"], where["cwd"]) == (job.run_id, 0, str(tmp_path))
    assert "echo" in asked
    assert (echoed.splitlines()[1], library, run_id) == ("ça" * 200_000, "trio", job.run_id)
    assert left == "leave failed: SystemExit: 3"
    assert spilt == "spill failed: ValueError: *** was refused"
    assert "A tool in a worker can't start runs" in started
    await gone(where["pid"])


def test_an_asyncio_application_gets_asyncio_tools_and_a_conversation_that_outlasts_it(tmp_path):
    def runtime():
        profiles = [Profile("owner", subagents=["agent"]), Profile("agent", tools=TOOLS)]
        return KediRuntime(profiles, adapter=on_ray(), subagent_state_path=tmp_path / "state.json")

    async def first():
        async with runtime().subagents(parent="owner", owner="ticket") as agents:
            return await results(await agents.start("agent", plan("library")))

    async def second():
        async with runtime().subagents(parent="owner", owner="ticket") as agents:
            [job] = agents.tasks()
            return await results(await job.follow_up(plan()))

    assert asyncio.run(first()) == asyncio.run(second()) == ["asyncio"]


async def test_a_harness_is_stopped_natively_and_killed_only_if_that_fails(tmp_path):
    events = AgentEventChannel()
    log = tmp_path / "log"
    runtime = KediRuntime([Profile("agent", tools=TOOLS)], adapter=RayAdapter(Harness(log)))
    async with observe_agent_events(events, tools=True), runtime.subagents() as agents:
        job = await agents.start("agent", "Work.")
        for order in ("Refuse.", "Answer."):
            async for event in events:
                if isinstance(event, AgentToolEvent) and event.state == "completed":
                    break
            await job.send(order, interrupt=True)
        assert (await job.wait()).output == "Stopped 2 times."

    lines = [line for line in log.read_text().splitlines() if line != "driver ended"]
    assert lines == ["started", "asked to stop", "asked to stop", "started", "closed"]


async def test_a_stand_in_runs_in_the_worker_as_its_adapter_would_run_it():
    profile = Profile("agent", tools=TOOLS, model=Obedient())
    async with KediRuntime([profile], adapter=RayAdapter(PydanticAdapter())).subagents() as agents:
        [where] = await results(await agents.start("agent", plan("where")))

    assert json.loads(where)["pid"] != os.getpid()


async def test_errors_mean_the_same_on_both_sides():
    runtime = KediRuntime([Profile("agent")], adapter=RayAdapter(Unreliable()))

    assert (await runtime.run("agent", "Go.")).output == "Try 3."
    with pytest.raises(SubagentCancelled, match=r"key=\*\*\* said so"):
        await runtime.run("agent", "Give up.")


async def test_a_module_that_the_worker_lacks_fails_the_task_with_the_remedy(tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text("def greet() -> str:\n    return 'Hello.'\n")
    monkeypatch.syspath_prepend(tmp_path)
    profile = Profile("agent", tools=[importlib.import_module("only_here").greet])

    with pytest.raises(SubagentFailed, match=r"only_here.*runtime_env") as failure:
        await KediRuntime([profile], adapter=on_ray()).run("agent", plan())

    assert isinstance(failure.value.__cause__, ProfileError)


async def test_a_task_that_waits_for_a_node_can_be_redirected_and_cancelled():
    runtime = KediRuntime([Profile("agent")], adapter=on_ray(resources={"nowhere": 1}))
    async with runtime.subagents(fail_closed=False) as agents:
        job = await agents.start("agent", plan())
        await trio.testing.wait_all_tasks_blocked()
        assert (await job.send(plan(), interrupt=True)).status == "interrupt_requested"
        await job.cancel()
    assert job.status == "cancelled"


def test_spans_made_in_the_worker_nest_under_the_owners(cluster, tmp_path):
    # A program of its own, since a process can set its tracer provider only once.
    ended = run_program(f"""
        import json, os, pathlib, ray, trio
        del os.environ["OTEL_SDK_DISABLED"]
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider, export
        from kedi_actors import KediRuntime, Profile
        from kedi_adapters import RayAdapter
        from tests.adapters.ray.tools import TOOLS, Traced, plan

        ray.init(address={cluster.address!r}, _node_ip_address="127.0.0.1")
        line = lambda span: span.to_json(indent=None) + "\\n"
        trace.set_tracer_provider(provider := TracerProvider())
        provider.add_span_processor(
            export.SimpleSpanProcessor(export.ConsoleSpanExporter(formatter=line))
        )
        adapter = RayAdapter(Traced(pathlib.Path({str(tmp_path / "spans")!r})))
        runtime = KediRuntime([Profile("agent", tools=TOOLS)], adapter=adapter)
        trio.run(runtime.run, "agent", plan("traced"))
    """)
    assert ended.returncode == 0, ended.stderr

    owners = {span["context"]["span_id"]: span["name"] for span in spans(ended.stdout)}
    parents = {s["name"]: owners[s["parent_id"]] for s in spans((tmp_path / "spans").read_text())}
    assert parents == {"in the adapter": "attempt", "in the tool": "execute_tool traced"}


def spans(printed):
    return [json.loads(line) for line in printed.splitlines() if line.startswith("{")]


async def test_deps_go_to_the_worker_once_and_attachments_come_back():
    runtime, deps = KediRuntime([Profile("agent", tools=TOOLS)], adapter=on_ray()), {"seen": [0]}
    done = await runtime.run("agent", plan("count", "count"), deps=deps)
    assert sorted(each.text[0] for each in done.transcript.results) == ["2", "3"]
    assert [each.attachments[0].data for each in done.transcript.results] == [b"chart"] * 2
    with pytest.raises(SubagentFailed, match=r"its deps can't be pickled.*lock.*its parent.*plain"):
        await runtime.run("agent", plan("count"), deps=threading.Lock())


async def test_a_full_context_is_summarized_in_the_worker():
    adapter = RayAdapter(ScriptedAdapter(Forgetful()))
    runtime = KediRuntime([Profile("agent", context_window=2000)], adapter=adapter)
    history = Transcript([each for n in range(4) for each in (Input("More."), Reply("a " * 1500))])
    done = await runtime.run("agent", "Go on.", history=history)
    assert ("The notes." in done.output, done.usage.requests) == (True, 2)
