"""How `langchain` uses its graph and a caller's own model object."""

import asyncio
import os

import pytest
import trio
from langchain_anthropic import ChatAnthropic
from langchain_core.exceptions import ModelConnectionError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from kedi_actors import KediRuntime, Profile, ProfileError, SubagentFailed
from kedi_actors.loop import retries
from kedi_adapters import LangChainAdapter
from kedi_adapters.langchain import driver
from tests.adapters.langchain.test_stories import each_host, each_protocol
from tests.adapters.test_retries import (  # noqa: F401
    test_a_pause_holds_no_slot_and_ends_at_an_interrupt,
)
from tests.conformance.fixtures import TASK, Scenario, Tools
from tests.model_server import Call, Hold, Status


class Plain(BaseChatModel):
    """The least that LangChain asks of a chat model: no `bind_tools`, and nothing async."""

    replies: list
    seen: list = []  # noqa: RUF012
    max_retries: int = 0

    @property
    def _llm_type(self):
        return "plain"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        reply = self.replies[len(self.seen) % len(self.replies)]
        self.seen.append((messages, kwargs))
        if isinstance(reply, Exception):
            raise reply
        return ChatResult(generations=[ChatGeneration(message=reply)])


def calling(name, **arguments):
    return AIMessage("", id="same", tool_calls=[{"name": name, "args": arguments, "id": None}])


def openai_model(**options):
    return ChatOpenAI(model="gpt-4o-mini", base_url=os.environ["OPENAI_BASE_URL"], **options)


def anthropic_model():
    return ChatAnthropic(model="claude-sonnet-4-6", base_url=os.environ["ANTHROPIC_BASE_URL"])


each_provider = pytest.mark.parametrize("build", [openai_model, anthropic_model])


async def test_a_plain_model_that_reuses_its_messages_gets_tools_and_the_whole_history():
    read, done = (
        calling("read", path="a"),
        calling("submit_result", task_summary="", final_result=1),
    )
    model = Plain(replies=[read, read, done])
    runtime = KediRuntime([Profile("a", tools=Tools().all)], adapter="langchain", model=model)
    assert (await runtime.run("a", TASK, output_type=int)).output == 1
    messages, options = model.seen[-1]
    assert [each.type for each in messages] == ["system", "human", "ai", "tool", "ai", "tool"]
    assert [t["function"]["name"] for t in options["tools"]] == ["read", "scan", "submit_result"]


@each_host
def test_a_model_with_no_client_serves_any_loop(host):
    adapter = LangChainAdapter(Plain(replies=[AIMessage("Fine.")]))
    assert [host(lambda: adapter.invoke(TASK)) for _ in range(2)] == ["Fine."] * 2


async def test_any_models_passing_error_is_tried_again(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE_SECONDS", 0.001)
    model = Plain(replies=[ModelConnectionError("down"), AIMessage("Fine.")])
    runtime = KediRuntime([Profile("a")], adapter="langchain", model=model)
    assert (await runtime.run("a", TASK)).usage.requests == 2


@pytest.mark.parametrize(
    "ending", [{"stopReason": "guardrail_intervened"}, {"finish_reason": "model_length"}]
)
async def test_an_answer_that_bedrock_or_mistral_cut_short_is_not_published(ending):
    model = Plain(replies=[AIMessage("It is safe to", response_metadata=ending)])
    with pytest.raises(SubagentFailed, match="incomplete"):
        await LangChainAdapter(model).invoke(TASK)


async def test_a_model_whose_retries_cannot_be_turned_off_is_refused():
    with pytest.raises(ProfileError, match="Build it with max_retries=0"):
        await LangChainAdapter(Plain(replies=[], max_retries=2)).invoke(TASK)


@each_provider
async def test_a_model_objects_tries_are_counted_and_it_is_left_as_it_was(server, build):
    model = build()
    client = getattr(model, "root_async_client", None) or model._async_client
    scenario = Scenario(server, LangChainAdapter(model))
    scenario.profile("reviewer", Status(500, retry_after=0), "Fine.")
    usage = (await scenario.run("reviewer")).usage
    assert (usage.requests, usage.cost_usd > 0) == (2, True)
    assert client.max_retries == 2


async def test_input_that_follows_a_failed_try_enters_the_next(scenario):
    failing = Hold(Status(500, retry_after=0))
    script = scenario.profile("reviewer", failing, "Fine.")
    async with scenario.running("reviewer") as job:
        await failing.reached()
        await job.send("Be brief.")
        failing.release()
        await job.wait()
    assert [request.user_texts for request in script.requests] == [[TASK], [f"{TASK}\n\nBe brief."]]


async def test_a_streaming_model_still_reports_its_tokens(server):
    scenario = Scenario(server, LangChainAdapter(openai_model(streaming=True)))
    scenario.profile("reviewer", "Fine.")
    assert (await scenario.run("reviewer")).usage.input_tokens == 10


@each_protocol
async def test_streamed_arguments_are_never_guessed_at(server, model):
    scenario, tools = Scenario(server, LangChainAdapter(model)), Tools()
    calls = [Call.raw("read", '{"path": "a'), Call("read", path="b")]
    scenario.profile("reviewer", calls, "Fine.", tools=tools.all)
    results = (await scenario.run("reviewer", stream=True)).transcript.results
    assert (tools.log, len(results)) == (["read b"], 2)


async def test_a_profiles_settings_override_the_models_own(server):
    scenario = Scenario(server, LangChainAdapter(openai_model(seed=1)))
    script = scenario.profile(
        "reviewer", "Fine.", settings={"seed": 2, "extra_headers": {"X-Team": "a"}}
    )
    await scenario.run("reviewer")
    assert (script.requests[0].body["seed"], script.requests[0].headers["x-team"]) == (2, "a")


@each_host
@each_provider
def test_a_model_object_serves_one_loop_and_a_new_one_serves_the_next(server, host, build):
    script = server.script("", lambda request: "Fine.")
    used = LangChainAdapter(build())
    host(lambda: used.invoke(TASK))
    with pytest.raises(ProfileError, match=r"another event loop.*name the model by string"):
        host(lambda: used.invoke(TASK))
    assert host(lambda: LangChainAdapter(build()).invoke(TASK)) == "Fine."
    assert len(script.requests) == 2


async def test_one_graph_serves_every_run_and_attempt_and_keeps_no_checkpoint(
    scenario, monkeypatch
):
    graphs, create_agent = [], driver.create_agent

    def counting(*args, **options):
        graphs.append(create_agent(*args, **options))
        return graphs[-1]

    monkeypatch.setattr(driver, "create_agent", counting)
    stale = Hold()
    scenario.profile(
        "reviewer", stale, Call("read", path="a"), lambda _: "Fine.", tools=Tools().all
    )
    async with scenario.scope() as agents:
        job = await agents.start("reviewer", TASK)
        await stale.reached()
        await job.send("Be brief.", interrupt=True)
        await job.wait()
        await (await agents.start("reviewer", TASK)).wait()
    assert [graph.checkpointer for graph in graphs] == [None]


def test_a_run_inside_the_callers_graph_stays_out_of_its_checkpoints():
    model = Plain(replies=[calling("read", path="a"), AIMessage("Fine.")])
    runtime = KediRuntime([Profile("a", tools=Tools().all)], adapter="langchain", model=model)

    async def node(state):
        return {"messages": [AIMessage((await runtime.run("a", TASK)).output)]}

    theirs = InMemorySaver()
    graph = StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile(theirs)
    ended = asyncio.run(graph.ainvoke({"messages": ["Go."]}, {"configurable": {"thread_id": "t"}}))
    assert [message.text for message in ended["messages"]] == ["Go.", "Fine."]
    assert [each.type for each in model.seen[-1][0]] == ["human", "ai", "tool"]
    assert {thread: list(spaces) for thread, spaces in theirs.storage.items()} == {"t": [""]}


async def test_runs_that_start_together_keep_their_conversations_apart(scenario):
    scenario.profile("reviewer", lambda request: " ".join(request.user_texts))
    answers = {}

    async def ask(agents, task):
        answers[task] = (await (await agents.start("reviewer", task)).wait()).output

    async with scenario.scope() as agents, trio.open_nursery() as nursery:
        for task in "abcde":
            nursery.start_soon(ask, agents, task)
    assert answers == {task: task for task in "abcde"}
