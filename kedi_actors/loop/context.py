"""What the loop is handed for one profile, and for one run. It all outlasts attempts."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from kedi_actors.bridge.host import Host
from kedi_actors.loop.conversation import Conversation
from kedi_actors.loop.slots import Age, Slots
from kedi_actors.loop.stream import TextStream
from kedi_actors.loop.values import Capabilities, Setup, ToolSpec
from kedi_actors.observe.hooks import Hooks
from kedi_actors.policy.budgets import Account
from kedi_actors.policy.prices import ModelName
from kedi_actors.schemas import Output
from kedi_actors.transcript import RESULT_TOOL, Notice
from kedi_actors.transcript.rendering import Renderer, digest

_RESULT_TOOL_DESCRIPTION = "Give your final result. Call this alone, once all other work is done."


@attrs.define(eq=False)
class Connection:
    """One profile's adapter, connected under one host."""

    host: Host
    setup: Setup
    value: Any
    """What the adapter's `connect` returned."""
    format: str
    capabilities: Capabilities
    model_name: ModelName | None
    priced: bool
    """A local model has no name, and is free."""
    slots: Slots | None
    compacts: bool
    window: int | None
    """The size of the model's context in tokens, if that is known and the runtime compacts it."""
    may_force_calls: bool = True
    needs_input_apart: bool = False


@attrs.frozen(eq=False)
class Offer:
    """What a request carries besides the conversation."""

    instructions: str
    tools: tuple[ToolSpec, ...]
    has_result_tool: bool
    digest: str
    characters: int

    @classmethod
    def of(
        cls,
        instructions: str,
        model: str,
        tools: Sequence[ToolSpec],
        output: Output | None,
        through_a_tool: bool,
    ) -> "Offer":
        if result := output if through_a_tool else None:
            tools = [*tools, ToolSpec(RESULT_TOOL, _RESULT_TOOL_DESCRIPTION, result.envelope)]
            # Not every provider can be made to call a tool, so it's also asked for in words.
            instructions = f"{instructions}\n\nFinish by calling {RESULT_TOOL}.".lstrip()
        described = [(tool.name, tool.description, tool.parameters) for tool in tools]
        # An adapter that asks for it in another way may put it in the instructions.
        schema = [output.envelope] if output and not result else []
        whole = json.dumps([model, instructions, described, *schema])
        return cls(instructions, tuple(tools), bool(result), digest(whole), len(whole))


@attrs.define(eq=False)
class RunContext:
    run_id: str
    connection: Connection
    offer: Callable[[Output | None, bool], Offer]
    """Given the run's output, and whether to offer the tool that pages through large results."""
    output: Output | None
    has_tools: bool
    conversation: Conversation
    account: Account
    hooks: Hooks
    age: Age
    stream: TextStream | None
    began_at: int = 0
    """How many entries the conversation had."""
    renderer: Renderer = attrs.Factory(Renderer)
    had_slot: bool = False
    wrap_up_asked: bool = False
    wrap_up_notice: Notice | None = None
    wrapped_up: bool = False
    """A request has carried that notice."""

    @property
    def name(self) -> str:
        """For errors."""
        return f"{self.hooks.subagent!r} ({self.run_id})"

    @property
    def window(self) -> int | None:
        return self.conversation.window or self.connection.window

    def current_offer(self) -> Offer:
        return self.offer(self.output, self.conversation.has_cut_result)
