"""An `Agent`'s request boundary: after each hook and history processor, before the provider."""

import copy
import dataclasses
import itertools
import weakref
from collections.abc import Awaitable, Iterable, Sequence
from typing import Self

import attrs
from pydantic_ai import (
    RunUsage,
)
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    ToolAvailabilityDeltaPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from kedi_actors.adapter import (
    RESULT_TOOL,
    Prompt,
    Reply,
    Request,
    ToolResult,
    ToolSpec,
    Turn,
)
from kedi_adapters.pydantic import sending, vetting
from kedi_adapters.pydantic.local import asking
from kedi_adapters.pydantic.messages import to_reply, to_response
from kedi_adapters.pydantic.models import OpenModel


@attrs.frozen
class Tally:
    """Keeps the caller's `RunUsage`."""

    usage: RunUsage
    _counted: weakref.WeakValueDictionary[int, ToolResult] = attrs.Factory(
        weakref.WeakValueDictionary
    )

    def count(self, results: Iterable[ToolResult]) -> None:
        """A request leaves. A retry or a redirect carries the same results again."""
        new = {id(each): each for each in results if id(each) not in self._counted}
        self._counted.update(new)
        self.usage.requests += 1
        self.usage.tool_calls += len(new)


class Boundary(WrapperModel):
    reply: Reply
    response: ModelResponse | None = None
    """That reply as the agent was given it, until the driver has taken it up."""
    _processed: Sequence[ModelMessage] = ()
    """As the history processors left them. Some models then give the calls other ids."""

    def __init__(
        self, model: OpenModel, tally: Tally, read_only: frozenset[str], turn: Turn, due: Request
    ) -> None:
        super().__init__(model.model)
        self._open, self._tally, self._read_only = model, tally, read_only
        self._turn, self.due = turn, due

    async def __aenter__(self) -> Self:
        return self  # The model is kept open for the life of the loop.

    async def __aexit__(self, *exception: object) -> None:
        pass

    def prepare_messages(
        self,
        messages: list[ModelMessage],
        model_request_parameters: ModelRequestParameters | None = None,
    ) -> list[ModelMessage]:
        # No earlier hook will do: the agent adds its notices after all of them.
        self._processed = [_without_tool_notices(message) for message in messages]
        return super().prepare_messages(self._processed, model_request_parameters)

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        model, request, last = self._open, self.due, self.due.messages[-1]
        results = last.results if isinstance(last, Prompt) else ()
        results = tuple(each for each in results if each.tool_name != RESULT_TOOL)
        inputs = [] if self._turn.run.is_summary else [each.shown for each in request.inputs]
        if not _ends_with(self._processed, results, inputs):
            raise UserError(
                "A history processor dropped input or a tool result before the model had seen it. "
                "Have it keep the requests that follow the last response."
            )
        offer = model_request_parameters
        if self._turn.own:
            if self.response:
                vetting.refuse("a hook that repeats a request", "Use an output_validator.")
            offer = _own_offer(offer, request, self._turn.run.is_summary)
        parameters = sending.completed(offer, request, model)
        response = ModelResponse([])

        def ask(messages: list[ModelMessage]) -> Awaitable[ModelResponse]:
            if request.on_text and model.can_stream:
                stream = self.wrapped.request_stream(messages, model_settings, parameters)
                return sending.streamed(stream, request.on_text)
            return self.wrapped.request(messages, model_settings, parameters)

        async def send() -> Reply:
            nonlocal response
            self._tally.count(results)
            response = await sending.send(model, ask, messages)
            self._tally.usage.incr(response.usage)
            return to_reply(response)

        if self._turn.own:
            asking.set(_as_offered(request, offer, messages, self._read_only))
        else:
            asking.set(request)
        self.reply = await self._turn.send(request, send)
        self.response = to_response(self.reply)
        # Copies, so that it shows if a hook changes one.
        return dataclasses.replace(response, parts=[*map(copy.copy, self.response.parts)])


def _own_offer(
    offer: ModelRequestParameters, request: Request, is_summary: bool
) -> ModelRequestParameters:
    """Without the agent's way of asking for its output, since the runtime has one."""
    if is_summary:
        return ModelRequestParameters(instruction_parts=[InstructionPart(request.instructions)])
    vetting.check_offer(offer.function_tools, offer.native_tools)
    return dataclasses.replace(
        offer,
        output_mode="text",
        output_object=None,
        output_tools=[],
        prompted_output_template=None,
        allow_text_output=True,
    )


def _as_offered(
    request: Request,
    offer: ModelRequestParameters,
    messages: list[ModelMessage],
    read_only: frozenset[str],
) -> Request:
    """For a stand-in, with the instructions and tools that the agent has added."""
    known = {tool.name for tool in request.tools}
    added = [
        ToolSpec(
            tool.name, tool.description or "", tool.parameters_json_schema, tool.name in read_only
        )
        for tool in offer.function_tools
        if tool.name not in known
    ]
    system = [part for part in messages[0].parts if isinstance(part, SystemPromptPart)]
    told = "\n\n".join(part.content for part in (*system, *(offer.instruction_parts or ())))
    return attrs.evolve(request, tools=(*added, *request.tools), instructions=told)


def _ends_with(
    messages: Sequence[ModelMessage], results: Iterable[ToolResult], inputs: Iterable[str]
) -> bool:
    tail = itertools.takewhile(lambda m: isinstance(m, ModelRequest), reversed(messages))
    parts = [part for message in tail for part in message.parts]
    contents = [part.content for part in parts if isinstance(part, UserPromptPart)]
    texts = [str(x) for each in contents for x in ([each] if isinstance(each, str) else each)]
    answered = {part.tool_call_id for part in parts if isinstance(part, ToolReturnPart)}
    return all(result.call_id in answered for result in results) and all(
        any(said in text for text in texts) for said in inputs if said.strip()
    )


def _without_tool_notices(message: ModelMessage) -> ModelMessage:
    """`Agent` records the removal of any tool that was called and isn't one of its own.

    Of the result tool or an invented one that is untrue. It also reaches the model as a system
    message in mid-conversation, which many chat templates refuse.
    """
    if isinstance(message, ModelRequest):
        parts = [part for part in message.parts if not isinstance(part, ToolAvailabilityDeltaPart)]
        if len(parts) < len(message.parts):
            return dataclasses.replace(message, parts=parts)
    return message
