"""`check_adapter`, and the page for those who write an adapter."""

import asyncio
import re
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path

import attrs
import pytest
import trio

import kedi_actors.adapter
from kedi_actors.adapter import (
    AgentAdapter,
    Capabilities,
    ModelAdapter,
    Prompt,
    Reply,
    Tokens,
    ToolResult,
)
from kedi_actors.testing import check_adapter
from kedi_adapters import A2AAdapter, DirectAdapter
from tests import model_server
from tests.adapters.a2a.agent import Agent

PAGE = (Path(__file__).parents[2] / "docs/writing-adapters.md").read_text(encoding="utf-8")


def on_asyncio(fn, *args):
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(fn(*args))


both_hosts = pytest.mark.parametrize("run", [trio.run, on_asyncio], ids=["trio", "asyncio"])


class Model(ModelAdapter):
    async def respond(self, request):
        return await self.model([request.instructions, request.tools, request.messages])


class Loop(AgentAdapter):
    respond = Model.respond

    async def run(self, turn):
        while not turn.is_answer(reply := await self.ask(turn)):
            await self.run_calls(turn, reply.calls)

    async def ask(self, turn):
        request = await turn.next_request()
        return await turn.send(request, partial(self.respond, request))

    async def run_calls(self, turn, calls):
        await turn.run_calls(calls)


def changing(request=lambda request: {}, reply=lambda reply: {}, **declared):
    """An adapter that changes these fields of each request and reply."""

    async def respond(self, asked):
        given = await Model.respond(self, attrs.evolve(asked, **request(asked)))
        return attrs.evolve(given, **reply(given))

    return type("Changing", (Model,), {"respond": respond, **declared})


def with_prompts(change):
    return changing(
        lambda r: {"messages": [change(m) if isinstance(m, Prompt) else m for m in r.messages]}
    )


class KeepsItsOwnHistory(Model):
    def __init__(self, model):
        super().__init__(model)
        self.kept = {}

    async def respond(self, request):
        kept = self.kept.setdefault(request.conversation_id, [])
        kept += request.inputs
        kept.append(reply := await self.model([request.instructions, kept]))
        return reply


class RetriesByItself(Model):
    async def respond(self, request):
        with suppress(ConnectionError):
            return await super().respond(request)
        return await super().respond(request)


class AnswersWithTheError(Model):
    async def respond(self, request):
        try:
            return await super().respond(request)
        except ConnectionError as error:
            return Reply(f"Sorry: {error}")


class SwallowsCancellation(Model):
    library = "trio"

    async def respond(self, request):
        with suppress(trio.Cancelled):
            return await super().respond(request)
        return await super().respond(request)


class SwallowsExceptions(Loop):
    async def run(self, turn):
        with suppress(Exception):
            await super().run(turn)


class AsksOutsideTheStep(Loop):
    async def ask(self, turn):
        request = await turn.next_request()
        reply = await self.respond(request)

        async def afterwards():
            return reply

        return await turn.send(request, afterwards)


class RunsCallsItself(Loop):
    async def run_calls(self, turn, calls):
        for call in calls:
            turn.report(ToolResult(call.id, "Made up."))


class RunsCallsTwice(Loop):
    async def run_calls(self, turn, calls):
        await turn.run_calls([*calls, *calls])


class RepeatsCallsOnResuming(Loop):
    async def run(self, turn):
        for message in (await turn.next_request()).messages:
            if isinstance(message, Reply):
                await turn.run_calls(message.calls)
        await super().run(turn)


DeafToInput = with_prompts(lambda m: Prompt(m.results) if m.results and "message" in m.text else m)

BROKEN = [
    (changing(lambda r: {"instructions": ""}), "gets its answer.*request.instructions"),
    (with_prompts(lambda m: Prompt(m.results)), "gets its answer.*wasn't sent the task"),
    (changing(reply=lambda r: {"tokens": Tokens()}), "gets its answer.*supports_token_limits"),
    (changing(lambda r: {"messages": r.messages[-1:]}), "from its transcript.*0 times"),
    (changing(lambda r: {"messages": [r.messages, r.inputs]}), "from its transcript.*2 times"),
    (KeepsItsOwnHistory, "from its transcript.*request.messages"),
    (changing(lambda r: {"tools": ()}), "each call, once.*request.tools"),
    (with_prompts(lambda m: Prompt((), m.inputs)), "each call, once.*a call's result"),
    (RunsCallsItself, "each call, once.*given 0.*run_calls"),
    (RunsCallsTwice, "each call, once.*given 4.*run_calls"),
    (changing(uses_result_tool=False), "schema reaches.*output_schema"),
    (RetriesByItself, "failure is not hidden.*SDK's own retries"),
    (AnswersWithTheError, "failure is not hidden.*Sorry"),
    (SwallowsExceptions, "failure is not hidden.*swallowed"),
    (AsksOutsideTheStep, "inside turn.send"),
    (changing(reply=lambda r: {"finish": "stop"}), "cut short.*finish_for"),
    (SwallowsCancellation, "stopped run stops.*cancellation"),
    (RepeatsCallsOnResuming, "can be resumed.*ran again"),
    (DeafToInput, "Input reaches.*every Prompt"),
]


@both_hosts
@pytest.mark.parametrize("kind", [Model, Loop])
@pytest.mark.parametrize("library", ["trio", "asyncio"])
def test_a_good_adapter_passes(run, kind, library):
    run(check_adapter, type("Good", (kind,), {"library": library}))


@pytest.mark.parametrize(("adapter", "failure"), BROKEN, ids=[text for _, text in BROKEN])
async def test_a_broken_adapter_is_told_its_rule_and_the_remedy(adapter, failure):
    with pytest.raises(AssertionError, match=f"{adapter.name} adapter breaks .*{failure}"):
        await check_adapter(adapter)


async def test_what_an_adapter_does_not_claim_is_not_checked():
    class Honest(DeafToInput):
        capabilities = Capabilities(supports_live_input=False)

    @asynccontextmanager
    async def opened(model):
        yield Honest(model)

    await check_adapter(opened)


@both_hosts
def test_the_direct_adapter_passes_through_a_server_on_loopback(run, server):
    def answer(model, request):
        try:
            reply = trio.run(model, request.body)
        except ConnectionError:
            return model_server.Status(400)
        return model_server.Reply(
            *[part.text for part in reply.texts],
            *[model_server.Call(call.name, **call.arguments) for call in reply.calls],
            input_tokens=reply.tokens.input,
            output_tokens=reply.tokens.output,
            ending=None if reply.finish == "stop" else reply.finish,
        )

    def make(model):
        server.script("", partial(answer, model))
        return DirectAdapter()

    run(partial(check_adapter, make, model="anthropic:claude-test"))


async def test_the_a2a_adapter_passes_with_an_agent_that_keeps_its_own_context():
    @contextmanager
    def make(model):
        contexts = {}

        async def think(context):
            heard = contexts.setdefault(context.context_id, [])
            heard.append(context.get_user_input())
            heard.append((await model(heard)).text)
            return heard[-1]

        with Agent(None) as agent:
            agent.think = think
            yield A2AAdapter(agent.url)

    await check_adapter(make)


@both_hosts
def test_the_pages_model_adapter_passes(run):
    page = {}
    for block in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[:2]:
        exec(block, page)
    run(page["test_the_adapter_keeps_the_rules"])


def test_the_page_names_all_that_is_exported_and_all_of_a_turn():
    turn = [name for name in dir(kedi_actors.adapter.Turn) if not name.startswith("_")]
    shown = r"`(?:await |with |async with )?(\w+)"
    assert {*kedi_actors.adapter.__all__, *turn} - set(re.findall(shown, PAGE)) == set()
