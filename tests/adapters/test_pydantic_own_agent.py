"""`PydanticAdapter(agent=...)`, through the real SDK."""

import asyncio
import threading
import time

import anyio
import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    CodeExecutionTool,
    DeferredToolRequests,
    ExternalToolset,
    FunctionToolset,
    ModelRetry,
    NativeOutput,
    RunContext,
    Tool,
    ToolDefinition,
    capabilities,
)
from pydantic_ai.agent import WrapperAgent
from pydantic_ai.messages import TextPart

from kedi_actors import (
    ApprovalDecision,
    BudgetExceeded,
    CapabilityError,
    InvalidResult,
    KediRuntime,
    Profile,
    SubagentCancelled,
    SubagentFailed,
    SubagentUsageLimits,
    tool,
)
from kedi_adapters import PydanticAdapter
from tests.conformance.backend import CHAT
from tests.model_server import Call, Reply
from tests.stops.conftest import host, sleepers  # noqa: F401
from tests.stops.hosts import Host, until

CLERK = "You are the clerk."


class Receipt(BaseModel):
    total: int


@pytest.fixture(params=["thread", "asyncio"])
def either(request):
    return Host(request.param)


def clerk(**options):
    # By name, since a model object that is dropped before its loop ends leaves its client open.
    return Agent(CHAT, instructions=CLERK, **{"defer_model_check": True} | options)


def runtime_of(agent, read_only=(), bridge="thread", **options):
    adapter = PydanticAdapter(agent=agent, read_only=read_only)
    profile = Profile("clerk", adapter=adapter, **{"approval": "allow"} | options)
    return KediRuntime([profile], model="offline", bridge=bridge)


def submit(total):
    return Call("submit_result", task_summary="Paid.", final_result={"total": total})


def texts(request):
    return [result.text for result in request.results]


def test_an_agent_keeps_its_model_prompts_tools_deps_and_validators(server, either):
    toolset, hooks, seen = FunctionToolset(), capabilities.Hooks(), []
    agent = clerk(
        output_type=Receipt,
        defer_model_check=False,
        system_prompt="Be exact.",
        toolsets=[toolset.prefixed("shop")],
        capabilities=[hooks],
        model_settings={"temperature": 0.25},
    )
    agent.instructions(lambda ctx: f"The customer is {ctx.deps}.")
    agent.system_prompt(lambda ctx: f"Greet {ctx.deps}.")

    @toolset.tool
    def price(ctx: RunContext[str], item: str) -> str:
        if item != "tea":
            raise ModelRetry("Only tea is sold.")
        return f"3 for {ctx.deps}, on try {ctx.retry}"

    @tool(risk="read_only")
    def today() -> str:
        return "Monday"

    @agent.output_validator
    def add_tax(ctx, receipt):
        if receipt.total != 3:
            raise ModelRetry(f"{ctx.deps} owes 3.")
        return Receipt(total=receipt.total + ctx.retry)

    @hooks.on.after_run
    async def note(ctx, *, result):
        seen.append(result.output)
        return result

    script = server.script(
        CLERK,
        [Call("shop_price", item="gin"), Call("shop_price"), Call("today")],
        Call("shop_price", item="tea"),
        submit(9),
        submit(3),
    )
    runtime = runtime_of(agent, tools=[today], instructions="Be brief.")

    async def main():
        return await runtime.run("clerk", "Sell tea.", deps="Ada")

    done = either.run(main)
    assert (done.output, done.final_result, seen) == (Receipt(total=4), {"total": 4}, [done.output])
    assert (done.usage.requests, done.usage.tool_calls) == (4, 4)
    for request in script.requests:
        for said in ("Be exact.", "Greet Ada.", "The customer is Ada.", "Be brief."):
            assert request.system.count(said) == 1
        assert set(request.tools) == {"shop_price", "today", "submit_result"}
        assert request.body["temperature"] == 0.25
    retry, invalid, day, found, objection = texts(script.requests[-1])
    assert "Only tea is sold." in retry and day == "Monday"
    assert "Invalid arguments for shop_price: item: Field required" in invalid
    assert found == "3 for Ada, on try 1"
    assert "Ada owes 3." in objection


async def test_a_validator_gets_as_many_repairs_as_the_agent_allows(server):
    agent = clerk(retries=3)

    @agent.output_validator
    def shouted(text):
        if text != "yes":
            raise ModelRetry("Say yes.")
        return text.upper()

    script = server.script(CLERK, *["no"] * 3, "yes", *["no"] * 4)
    runtime = runtime_of(agent)
    assert (await runtime.run("clerk", "Agree.")).task_summary == "YES"
    assert "Say yes." in script.requests[1].user_texts[-1]
    with pytest.raises(InvalidResult, match="Say yes"):
        await runtime.run("clerk", "Agree.")
    with pytest.raises((SubagentFailed, CapabilityError), match="another type of result"):
        await runtime.run("clerk", "Agree.", output_type=int)
    assert len(script.requests) == 8


async def test_its_calls_pass_approvals_at_their_risk(server):
    asked, ran = [], []

    def note(name, **options):
        def noting(amount: int) -> str:
            ran.append((name, amount))
            return "ok"

        return Tool(noting, name=name, **options)

    def approve(request):
        asked.append((request.tool_name, request.risk, request.arguments["amount"]))
        if request.tool_name == "pay":
            return ApprovalDecision.edit({"amount": 1})
        return ApprovalDecision.deny("No.") if asked[-1][2] > 500 else ApprovalDecision.allow()

    large = FunctionToolset([note("lend")]).approval_required(lambda c, t, a: a["amount"] > 100)
    tools = [note("look"), note("file"), note("pay", requires_approval=True)]
    agent = clerk(tools=tools, toolsets=[large], output_type=[str, DeferredToolRequests])
    calls = [("look", "2"), ("file", 3), ("pay", 4), ("lend", 200)]
    steps = [Call(name, amount=amount) for name, amount in calls]
    server.script(CLERK, *steps, Call("pay", amount="x"), "Done.", steps, "Done.")
    await runtime_of(agent, ["look"], approval=approve).run("clerk", "Work.")
    assert asked == [
        ("look", "read_only", 2),
        ("file", "mutating", 3),
        ("pay", "sensitive", 4),
        ("lend", "mutating", 200),
        ("lend", "sensitive", 200),
    ]
    assert ran == [("look", 2), ("file", 3), ("pay", 1), ("lend", 200)]
    ran.clear()
    await runtime_of(agent, ["look", "pay", "lend"], approval=None).run("clerk", "Work.")
    assert ran == [("look", 2)]


@pytest.mark.parametrize("stop", ["redirect", "cancel"])
def test_a_stop_joins_a_thread_and_never_repeats_its_payment(server, host, stop):  # noqa: F811
    log, stopped = [], threading.Event()

    class Bank(FunctionToolset):
        async def __aexit__(self, *exception):
            log.append("closed")

    bank = Bank(timeout=30)  # With that, Pydantic AI would abandon the thread.

    @bank.tool_plain
    def pay(order: int) -> str:
        log.append(f"paying {order}")
        stopped.wait(20)
        time.sleep(0.05)  # Long enough for anything that doesn't wait for it to go ahead.
        log.append(f"paid {order}")
        return f"paid {order}"

    script = server.script(
        CLERK, [Call("pay", order=1), Call("pay", order=2)], lambda _: log.append("asked") or "OK."
    )
    runtime = runtime_of(
        clerk(toolsets=[bank.renamed({})]), bridge=host._name if host.is_trio else "auto"
    )

    async def main():
        async with runtime.subagents() as agents:
            job = await agents.start("clerk", "Pay both.")
            await until(lambda: log)
            if stop == "redirect":
                await job.send("Only the first.", interrupt=True)
                stopped.set()
            else:
                async with anyio.create_task_group() as group:
                    group.start_soon(job.cancel)
                    await until(lambda: runtime.statistics().tasks[0].waiting_on == "teardown")
                    stopped.set()
                with pytest.raises(SubagentCancelled):
                    await job.wait()
                job = await job.resume()
            await job.wait()

    host.run(main)
    assert log == ["paying 1", "paid 1", "closed", "asked", "closed"]
    paid, spared = texts(script.requests[1])
    assert paid == "paid 1"
    assert "paid" not in spared and "unknown" not in spared


@pytest.mark.parametrize("wrap", [lambda fn: fn, tool], ids=["async", "in a def wrapper"])
def test_a_redirect_ends_the_tasks_and_processes_of_a_tool(server, either, sleepers, wrap):  # noqa: F811
    agent, tasks, seen = clerk(), [], []

    @agent.tool_plain
    @wrap
    async def build() -> None:
        tasks.append(asyncio.create_task(asyncio.sleep(60)))
        await (await asyncio.create_subprocess_shell(sleepers.command)).wait()

    def look(request):
        seen.extend([tasks[0].cancelled(), sleepers.alive()])
        return "OK."

    script = server.script(CLERK, Call("build"), look)

    async def main():
        async with runtime_of(agent).subagents() as agents:
            job = await agents.start("clerk", "Build.")
            await until(sleepers.started())
            await job.send("Stop building.", interrupt=True)
            await job.wait()

    either.run(main)
    assert seen == [True, []]
    assert "effects unknown" in texts(script.requests[1])[0]


async def test_its_calls_count_against_limits(server):
    ran = []
    agent = clerk(tools=[Tool(lambda: ran.append(1), name="tick")])
    server.script(CLERK, Call("tick"), Call("tick"))
    with pytest.raises(BudgetExceeded, match="tool_calls_limit"):
        await runtime_of(agent, limits=SubagentUsageLimits(9, 1)).run("clerk", "Tick.")
    assert ran == [1]


async def test_the_profiles_model_comes_first_and_a_stand_in_sees_the_agents_tools(server):
    ran = []
    agent = clerk(
        tools=[Tool(lambda: ran.append(1), name="tick")], output_type=NativeOutput(Receipt)
    )
    done = await runtime_of(agent, ["tick"], model="offline").run("clerk", "Tick.")
    assert (type(done.output), ran) == (Receipt, [1])


def deliver(text: str) -> str:
    return text


REFUSED = {
    "WrapperAgent": lambda: WrapperAgent(clerk()),
    "CodeExecutionTool": lambda: clerk(capabilities=[capabilities.NativeTool(CodeExecutionTool())]),
    "ExternalToolset": lambda: clerk(toolsets=[ExternalToolset([ToolDefinition(name="ask")])]),
    "defer_loading": lambda: clerk(tools=[Tool(deliver, defer_loading=True)]),
    "function deliver": lambda: clerk(output_type=[Receipt, deliver]),
    "RetryOnModelErrors": lambda: clerk(capabilities=[capabilities.RetryOnModelErrors()]),
    "SelectModel": lambda: clerk(capabilities=[capabilities.SelectModel(lambda ctx: CHAT)]),
    "ProcessEventStream": lambda: clerk(capabilities=[capabilities.ProcessEventStream(print)]),
    "validation_context": lambda: clerk(output_type=Receipt, validation_context={}),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_covered_is_refused_by_name(server, name):
    with pytest.raises(CapabilityError, match=name):
        PydanticAdapter(agent=REFUSED[name]())


async def test_what_shows_only_in_a_run_fails_it_before_any_call(server):
    hooks, ran = capabilities.Hooks(), []

    @hooks.on.after_model_request
    async def censor(ctx, *, request_context, response):
        response.parts = [TextPart("No.")]
        return response

    script = server.script(CLERK, Call("tick"))
    external = clerk(toolsets=[lambda ctx: ExternalToolset([ToolDefinition(name="ask")])])
    censored = clerk(tools=[Tool(lambda: ran.append(1), name="tick")], capabilities=[hooks])
    for agent, name in ((external, "external tools of 'ask'"), (censored, "its response")):
        with pytest.raises((SubagentFailed, CapabilityError), match=name):
            await runtime_of(agent).run("clerk", "Tick.")
    assert (len(script.requests), ran) == (1, [])


@pytest.mark.parametrize("is_own", [False, True])
async def test_a_long_session_is_summarized_with_no_tools_or_other_instructions(server, is_own):
    def read(page: int) -> str:
        return "word " * 100

    def step(request):
        said = "Fine. " * 100 if request.items[-1].kind == "result" else Call("read", page=1)
        return Reply(said, input_tokens=len(request.text) // 4)

    talk, summaries = (
        server.script(CLERK, *[step] * 40),
        server.script("notes from", *["Notes."] * 9),
    )
    options = {"context_window": 1500, "approval": "allow"}
    if is_own:
        runtime = runtime_of(clerk(tools=[read], system_prompt="Be exact."), **options)
    else:
        profile = Profile("clerk", instructions=CLERK, tools=[read], **options)
        runtime = KediRuntime([profile], adapter=PydanticAdapter(CHAT))
    async with runtime.subagents() as agents:
        session = await agents.session("clerk", key="ada")
        for number in range(20):
            await session.send(f"Question {number}.")
            await session.reply()
    assert summaries.requests
    for request in summaries.requests:
        assert request.system.startswith("You write the notes") and not request.tools
        assert CLERK not in request.system and "Be exact." not in request.system
    assert max(len(request.text) for request in talk.requests) < 1500 * 4
    assert "Notes." in talk.requests[-1].text
