"""The tools of Pydantic AI and LangChain in a profile's `tools`, and `ModelRetry`."""

import asyncio
from typing import Annotated

import pytest
from langchain_core import tools as langchain
from pydantic import BaseModel, field_validator
from pydantic_ai import ModelRetry, RunContext, Tool, ToolReturn

from kedi_actors import ApprovalDecision, KediRuntime, Profile, ProfileError, tool
from kedi_actors.testing import ScriptedModel, call, result
from tests.stops.hosts import Host


class Order(BaseModel):
    item: str

    @field_validator("item")
    @classmethod
    def is_sold(cls, item):
        if item != "tea":
            raise ModelRetry("Only tea is sold.")
        return item


def place(order: Order) -> ToolReturn:
    """Place an order."""
    return ToolReturn(f"placed {order.item}", metadata="private")


async def pay(amount: int, /) -> str:
    await asyncio.sleep(0)
    return f"paid {amount}"


@langchain.tool
def find(query: str, call_id: Annotated[str, langchain.InjectedToolCallId]) -> str:
    """Search the shop."""
    return f"found {query} {bool(call_id)}"


@langchain.tool
async def ship(to: str) -> str:
    """Ship it."""
    await asyncio.sleep(0)
    raise langchain.ToolException(f"No road to {to}.")


class Echo(langchain.BaseTool):
    name: str = "echo"
    description: str = "Repeat."

    def _run(self, text: str) -> str:
        return text


@pytest.mark.parametrize("host", ["thread", "asyncio"])
def test_both_kinds_run_as_host_tools_at_their_risk(host):
    risks = {}

    def approve(request):
        risks[request.tool_name] = request.risk
        return ApprovalDecision.allow()

    calls = [
        (call("place", item="tea"), "placed tea"),
        (call("place", item="gin"), "Only tea is sold."),
        (call("pay", amount=3), "paid 3"),
        (call("pay", amount=[]), "Invalid arguments for pay"),
        (call("find", query="tea"), "found tea True"),
        (call("ship", to="Mars"), "No road to Mars."),
        (call("echo", text="hello"), "hello"),
        (call("upper", __arg1="loud"), "LOUD"),
    ]
    model = ScriptedModel([each for each, _ in calls], "Done.")
    tools = [Tool(place), Tool(pay, requires_approval=True), tool(find, risk="read_only"), ship]
    tools += [Echo(), langchain.Tool("upper", lambda text: text.upper(), "Shout.")]
    runtime = KediRuntime([Profile("a", model=model, tools=tools, approval=approve)])
    Host(host).run(lambda: runtime.run("a", "Shop."))
    results = model.requests[1].results
    for given, (_, said) in zip(results, calls, strict=True):
        assert said in given.text and "private" not in given.text
    assert [n for n, given in enumerate(results) if given.is_error] == [1, 3, 5]
    assert (risks["place"], risks["pay"], risks["find"]) == ("mutating", "sensitive", "read_only")
    assert model.requests[0].tools["find"].parameters["required"] == ["query"]


def with_context(ctx: RunContext[None]) -> None: ...


class Query(BaseModel):
    text: str


def with_user(text: str, user: Annotated[str, langchain.InjectedToolArg]) -> None:
    """Needs its caller."""


@pytest.mark.parametrize(
    ("foreign", "cause"),
    [
        (Tool(with_context), "RunContext"),
        (Tool(pay, prepare=lambda ctx, definition: definition), "prepare"),
        (langchain.tool(with_user), "injected argument 'user'"),
        (langchain.tool(with_user, args_schema=Query), "injected argument 'user'"),
        (Echo(return_direct=True), "return_direct"),
    ],
)
def test_what_needs_its_own_framework_is_refused_by_name(foreign, cause):
    with pytest.raises(ProfileError, match=f"'{foreign.name}' uses .*{cause}"):
        KediRuntime([Profile("a", model="offline", tools=[foreign])])


async def test_model_retry_from_a_results_validator_asks_for_a_repair():
    model = ScriptedModel(result({"item": "gin"}), result({"item": "tea"}))
    done = await KediRuntime([Profile("a", model=model, output_type=Order)]).run("a", "Order.")
    assert done.output.item == "tea"
    assert "Only tea is sold." in model.requests[1].user_texts[-1]


async def test_the_images_of_a_langchain_tool_are_attachments_and_never_text():
    @langchain.tool
    def capture() -> list:
        """Take screenshots."""
        return [
            {"type": "text", "text": "Three pages."},
            {"type": "image", "base64": "b25l", "mime_type": "image/png"},
            {"type": "image_url", "image_url": {"url": "data:image/png;base64,dHdv"}},
            {"type": "image", "base64": "x", "mime_type": "image/png"},
        ]

    model = ScriptedModel(call("capture"), "Seen.")
    runtime = KediRuntime([Profile("a", model=model, tools=[capture], approval="allow")])
    [given] = (await runtime.run("a", "Look.")).transcript.results
    assert [each.data for each in given.attachments] == [b"one", b"two"]
    assert given.text.split("\n\n") == [
        *("Three pages.", "[attachment 1]", "[attachment 2]"),
        "[left out: its data isn't base64]",
    ]
