"""An application's own `create_agent`, under the runtime's promise."""

import asyncio
import base64
import operator
import threading
from typing import Annotated

import pydantic
import pytest
import trio.testing
from langchain.agents import AgentState, create_agent, middleware
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from kedi_actors import (
    ApprovalDecision,
    BudgetExceeded,
    CapabilityError,
    KediRuntime,
    Profile,
    ProfileError,
    SubagentCancelled,
    SubagentFailed,
    SubagentUsageLimits,
    current_run,
)
from kedi_adapters import LangChainAdapter
from tests.adapters.harnesses.fixtures import RootScenario
from tests.adapters.langchain.test_graph import Plain, anthropic_model, calling, openai_model
from tests.adapters.langchain.test_stories import each_host
from tests.conformance.fixtures import TASK, Tools
from tests.model_server import Call, Hold, Reply, Status


def adapter_for(model, tools=(), own=(), read_only=(), **options):
    def build(ours):
        return create_agent(model, tools, middleware=[*ours, *own], **options)

    return LangChainAdapter(agent=build, read_only=read_only)


def clerk(server, *parts, **options):
    return RootScenario(server, adapter_for(openai_model(), *parts, **options))


@tool
def pay(amount: int, runtime: ToolRuntime[list]) -> str:
    """Pay a bill."""
    assert current_run().deps is runtime.context
    runtime.context.append(amount)
    return f"Paid {amount} by card 4242."


@tool
async def balance(runtime: ToolRuntime[list]) -> str:
    """Give the balance."""
    return f"{100 - sum(runtime.context)} left"


@middleware.dynamic_prompt
def prompt(request):
    return f"You have paid {len(request.runtime.context)} bills."


@middleware.wrap_tool_call
async def redact(request, handler):
    result = await handler(request)
    return result.model_copy(update={"content": result.content.replace("4242", "****")})


@each_host
@pytest.mark.parametrize("model", [openai_model, anthropic_model])
def test_its_prompt_tools_and_middleware_work_beside_the_profiles(server, host, model):
    asked, paid = [], [10]

    def halve(request):
        asked.append((request.tool_name, request.risk, dict(request.arguments)))
        is_whole = request.arguments.get("amount") == 60
        return ApprovalDecision.edit({"amount": 30}) if is_whole else ApprovalDecision.allow()

    adapter = adapter_for(model(), [pay, balance], [prompt, redact], read_only=["balance"])
    calls = [Call("pay", amount="60"), Call("balance"), Call("pay", amount="x")]
    script = server.script("Be brief.", [*calls, Call("read", path="a")], "Settled.")
    profile = Profile("a", instructions="Be brief.", tools=Tools().all, approval=halve)
    result = host(lambda: KediRuntime([profile], adapter=adapter).run("a", TASK, deps=paid))
    first, second, third, fourth = (each.text for each in script.requests[1].results)
    assert (paid, second, fourth) == ([10, 30], "60 left", "text of a")
    assert first.endswith("Paid 30 by card ****.") and third.startswith("Invalid arguments for pay")
    assert ("pay", "mutating", {"amount": 60}) in asked and ("balance", "read_only", {}) in asked
    assert script.requests[1].system == "You have paid 2 bills.\n\nBe brief."
    assert "4242" not in result.transcript.to_json()
    assert (result.output, result.usage.tool_calls) == ("Settled.", 4) and result.usage.cost_usd


async def test_its_tools_need_an_approval_and_keep_to_the_limits(server):
    scenario, paid = clerk(server, [pay]), [10]
    limits = SubagentUsageLimits(tool_calls_limit=1)
    script = scenario.profile("clerk", lambda _: Call("pay", amount=1), limits=limits)
    with pytest.raises(BudgetExceeded):
        await scenario.run("clerk", deps=paid)
    assert paid == [10] and "denied" in script.requests[1].results[0].text


class Ledger(AgentState):
    receipts: Annotated[list[str], operator.add]


@middleware.dynamic_prompt
def receipts(request):
    return f"Receipts: {request.state['receipts']}."


@middleware.wrap_tool_call
async def audit(request, handler):
    result = await handler(request)
    await asyncio.sleep(0.01)
    return result


async def set_during_the_stop(event):
    await trio.testing.wait_all_tasks_blocked()
    await trio.sleep(0.2)  # Long enough for anything that doesn't wait for it to go ahead.
    event.set()


@pytest.mark.parametrize("stop", ["redirect", "resume"])
async def test_a_stop_joins_a_thread_and_keeps_its_result_and_its_state(server, stop, nursery):
    began, may_end, log = threading.Event(), threading.Event(), []

    @tool
    def wire(to: str, runtime: ToolRuntime) -> Command:
        """Send money."""
        if to == "b":
            began.set()
            may_end.wait(60)
        log.append(to)
        message = ToolMessage(f"Sent to {to}.", tool_call_id=runtime.tool_call_id)
        return Command(update={"receipts": [to], "messages": [message]})

    scenario = clerk(
        server, [wire], [receipts, middleware.ToolRetryMiddleware(), audit], state_schema=Ledger
    )
    calls = [Call("wire", to=to) for to in "abc"]
    script = scenario.profile("clerk", calls, "Done.", approval="allow")
    async with scenario.running("clerk") as job:
        await trio.to_thread.run_sync(began.wait)
        nursery.start_soon(set_during_the_stop, may_end)
        if stop == "redirect":
            await job.send("No more.", interrupt=True)
        else:
            await job.cancel()
            with pytest.raises(SubagentCancelled):
                await job.wait()
            job = await job.resume()
        results = (await job.wait()).transcript.results
    assert log == ["a", "b"]
    assert [each.status for each in results] == ["completed", "completed", "not_started"]
    assert script.requests[1].results[1].text == "Sent to b."
    assert script.requests[1].system.startswith("Receipts: ['a', 'b'].")


async def test_its_middleware_tries_no_call_again_after_a_stop(server, nursery):
    began, may_end, tries = threading.Event(), threading.Event(), []

    @tool
    def wire() -> str:
        """Send money."""
        tries.append(began.set())
        may_end.wait(60)
        raise ConnectionError

    retry = middleware.ToolRetryMiddleware(initial_delay=0, jitter=False)
    scenario = clerk(server, [wire], [retry])
    script = scenario.profile("clerk", Call("wire"), "Done.", approval="allow")
    async with scenario.running("clerk") as job:
        await trio.to_thread.run_sync(began.wait)
        nursery.start_soon(set_during_the_stop, may_end)
        await job.send("No more.", interrupt=True)
        await job.wait()
    assert len(tries) == 1 and "effects unknown" in script.requests[1].results[0].text


async def test_a_redirect_waits_for_an_async_tools_cleanup(server):
    began, log = threading.Event(), []

    @tool
    async def scan() -> str:
        """Scan."""
        try:
            began.set()
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.05)
            log.append("cleaned")

    scenario = clerk(server, [scan], read_only=["scan"])
    scenario.profile("clerk", Call("scan"), lambda _: log[0])
    async with scenario.running("clerk") as job:
        await trio.to_thread.run_sync(began.wait)
        await job.send("Stop.", interrupt=True)
        result = await job.wait()
    assert (result.output, result.transcript.results[0].status) == ("cleaned", "cut_off")


class Bill(pydantic.BaseModel):
    total: pydantic.PositiveInt


async def test_its_response_format_is_the_result_type(server):
    @middleware.after_agent
    def tip(state, runtime):
        return {"structured_response": Bill(total=state["structured_response"].total + 1)}

    scenario = clerk(server, own=[tip], response_format=Bill)
    answers = (Call("submit_result", task_summary="", final_result={"total": n}) for n in (0, 7))
    scenario.profile("clerk", *answers)
    assert (await scenario.run("clerk")).output == Bill(total=8)


async def test_its_hooks_may_block_a_call_and_its_wrappers_may_edit_a_request_or_a_reply(server):
    @middleware.wrap_model_call
    async def edit(request, handler):
        response = await handler(
            request.override(messages=[HumanMessage("Hi."), AIMessage("Yes?"), *request.messages])
        )
        return response if response.result[0].tool_calls else AIMessage("Edited.")

    paid, limit = [10], middleware.ToolCallLimitMiddleware(run_limit=1)
    scenario = clerk(server, [pay], [edit, limit, middleware.TodoListMiddleware()])
    calls = [Call("pay", amount=1), Call("pay", amount=2)]
    script = scenario.profile("clerk", calls, Call("pay", amount=3), "Done.", approval="allow")
    result = await scenario.run("clerk", deps=paid)
    assert (paid, result.output, result.usage.input_tokens) == ([10, 1], "Edited.", 30)
    assert ["limit" in each.text for each in script.requests[2].results] == [False, True, True]
    assert script.requests[2].user_texts == ["Hi.", TASK]


async def test_it_streams_retries_takes_input_and_is_compacted_without_its_own_prompt(server):
    @tool
    def look() -> list:
        """Take a picture, and ask a model about it."""
        said = Plain(replies=[AIMessage("A dot.")]).invoke("What is it?").text
        image = {"type": "image", "base64": base64.b64encode(b"dot"), "mime_type": "image/png"}
        return [{"type": "text", "text": said}, image | {"base64": image["base64"].decode()}]

    scenario = clerk(server, [look], read_only=["look"], system_prompt="Be kind.")
    long = Reply("Long. " * 3000, input_tokens=9000)
    steps = Status(500, retry_after=0), (hold := Hold(Call("look"))), long, "Short."
    script = scenario.profile("clerk", *steps, context_window=8000)
    notes = server.script("You write the notes", "So far.")
    async with scenario.running("clerk", stream=True) as job:
        await hold.reached()
        await job.send("Closely.")
        hold.release()
        assert "".join([delta.text async for delta in job.stream()]).startswith("Long. ")
        await job.wait()
        await (await job.follow_up("Again.")).wait()
    looked = script.requests[2]
    assert looked.attachments == [("image/png", b"dot")] and "Closely." in looked.text
    assert "A dot." in looked.results[0].text and "So far." in script.requests[3].text
    assert not notes.requests[0].tools and "Be kind." not in notes.requests[0].system


def plain():
    return Plain(replies=[calling("balance"), AIMessage("Fine.")])


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"checkpointer": InMemorySaver()}, "checkpointer"),
        ({"interrupt_before": ["tools"]}, "interrupt_before"),
        ({"tools": [{"type": "web_search"}]}, "web_search"),
        ({"tools": [pay.model_copy(update={"return_direct": True})]}, "return_direct on 'pay'"),
        ({"response_format": {"type": "object"}}, "final_schema"),
        ({"own": [middleware.HumanInTheLoopMiddleware({"pay": True})]}, "HumanInTheLoop"),
        ({"own": [prompt, middleware.ModelRetryMiddleware()]}, "ModelRetryMiddleware"),
        ({"own": [middleware.PIIMiddleware("email")]}, "PIIMiddleware"),
    ],
)
def test_what_cannot_be_covered_is_refused_by_name(options, name):
    with pytest.raises(CapabilityError, match=name):
        adapter_for(plain(), **options)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"agent": create_agent(plain())}, "takes a function"),
        ({"agent": lambda ours: None}, "gave a NoneType"),
        ({"agent": lambda ours: create_agent(plain())}, "left the runtime's middleware out"),
        ({"agent": lambda ours: create_agent(plain(), middleware=[prompt, *ours])}, "prompt comes"),
        ({"agent": lambda ours: create_agent(plain(), middleware=[redact, *ours])}, "redact comes"),
        ({"agent": lambda o: create_agent(plain(), middleware=o), "read_only": ["x"]}, "names"),
    ],
)
def test_a_mistake_in_building_it_says_what_to_write(options, problem):
    with pytest.raises(ProfileError, match=problem):
        LangChainAdapter(**options)


async def twice(request, handler):
    await handler(request)
    return await handler(request)


async def asks_another(request, handler):
    try:
        await plain().ainvoke("Is this safe?", {"callbacks": []})
    finally:
        return await handler(request)  # noqa: B012


def overriding(**changes):
    async def wrapper(request, handler):
        return await handler(request.override(**changes))

    return middleware.wrap_model_call(wrapper)


async def interrupts(request, handler):
    return interrupt("May I?")


def rewrites(state, runtime):
    state["messages"][0].content = "Other."


@pytest.mark.parametrize(
    ("own", "name"),
    [
        (middleware.wrap_model_call(twice), "sends a request again"),
        (middleware.wrap_model_call(asks_another), "calls a model of its own"),
        (overriding(model=plain()), "replaces its model"),
        (overriding(tools=[pay]), "adds tools"),
        (overriding(messages=[]), "drops the newest input"),
        (middleware.before_model(rewrites), "rewrites its messages"),
        (middleware.after_model(lambda *_: interrupt("May I?")), "interrupt"),
        (middleware.wrap_tool_call(interrupts), "interrupt.*in 'balance'"),
        (middleware.ModelCallLimitMiddleware(run_limit=1), "adds the message .Model call limit"),
        (middleware.before_agent(lambda *_: {"receipts": [b""]}), "'receipts', which isn't JSON"),
    ],
)
async def test_what_only_a_run_shows_fails_it_by_name(own, name):
    adapter = adapter_for(plain(), [balance], [own], ["balance"], state_schema=Ledger)
    with pytest.raises(SubagentFailed, match=name):
        await KediRuntime([Profile("a")], adapter=adapter).run("a", TASK, deps=[10])
