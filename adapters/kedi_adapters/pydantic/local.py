"""A stand-in, such as `offline`, in the shape of a Pydantic AI model, so that `Agent` runs it."""

import contextvars
from collections.abc import Iterator
from typing import Any

import attrs
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    ModelResponsePart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from kedi_actors.adapter import (
    Input,
    Message,
    ModelAdapter,
    Notice,
    Prompt,
    Request,
    Text,
    ToolCall,
    ToolResult,
    new_id,
)
from kedi_adapters.pydantic.messages import from_content, to_reply

asking: contextvars.ContextVar[Request] = contextvars.ContextVar("kedi_asking")
"""The request in flight. One model serves all runs of a profile."""


class Local(Model):
    def __init__(self, model: ModelAdapter, connection: Any) -> None:
        super().__init__(profile={"supports_thinking": True})  # It stands in for any model.
        self._model, self._connection = model, connection

    @property
    def model_name(self) -> str:
        return type(self._model).__name__

    @property
    def system(self) -> str:
        return "kedi"

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        request = asking.get()
        processed = tuple(_as_ours(messages, request))
        reply = await self._model.ask(
            attrs.evolve(request, messages=processed, connection=self._connection)
        )
        parts: list[ModelResponsePart] = []
        for part in reply.parts:
            if isinstance(part, Text):  # With an id, so that each is a message of its own.
                phase = {"phase": "commentary"} if part.commentary else None
                parts.append(
                    TextPart(part.text, id=new_id(), provider_name="kedi", provider_details=phase)
                )
            elif isinstance(part, ToolCall):
                parts.append(ToolCallPart(part.name, part.arguments_json, part.id))
        used = reply.tokens
        usage = RequestUsage(
            input_tokens=used.input,
            output_tokens=used.output,
            cache_read_tokens=used.cache_read,
            cache_write_tokens=used.cache_write,
        )
        details = {"finish_reason": reply.finish}
        return ModelResponse(parts, usage=usage, provider_details=details)


def _as_ours(messages: list[ModelMessage], request: Request) -> Iterator[Message]:
    """What the history processors have left, with the values that they didn't touch."""
    prompts = [message for message in request.messages if isinstance(message, Prompt)]
    inputs_of = {(each.text, tuple(each.attachments)): each.inputs for each in prompts}
    statuses = {result.call_id: result.status for prompt in prompts for result in prompt.results}
    for message in messages:
        if isinstance(message, ModelResponse):
            yield to_reply(message)
            continue
        inputs: list[Input | Notice] = []
        results = []
        for part in message.parts:
            if isinstance(part, UserPromptPart):
                said, files = from_content(part.content)
                inputs += inputs_of.get((said, files), [Input(said, attachments=files)])
            elif isinstance(part, ToolReturnPart):
                said, files = from_content(part.content)
                status = statuses.get(part.tool_call_id, "completed")
                results.append(ToolResult(part.tool_call_id, said, status, part.tool_name, files))
        yield Prompt(tuple(results), tuple(inputs))
