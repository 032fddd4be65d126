"""A local model, such as `offline`, in the shape of a Pydantic AI model."""

import contextvars
from collections.abc import Iterator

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

from kedi_actors.bridge.host import current_host
from kedi_actors.models.local import LocalModel, Message, Request
from kedi_actors.port import RESULT_TOOL, Port

asking: contextvars.ContextVar[Port] = contextvars.ContextVar("kedi_asking")
"""The port of the request in flight. One model serves all runs of a profile."""


class Local(Model):
    def __init__(self, model: LocalModel) -> None:
        super().__init__()
        self._model = model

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
        port = asking.get()
        instructions = model_request_parameters.instruction_parts or ()
        request = Request(
            run_id=port.run_id,
            conversation_id=port.conversation_id,
            instructions="\n\n".join(part.content for part in instructions),
            messages=tuple(_plain(messages)),
            tools={tool.name: tool for tool in port.tools},
            output_schema=port.output_schema,
        )
        response = await current_host.get().call(self._model.respond, request)
        parts: list[ModelResponsePart] = [TextPart(response.text)] if response.text else []
        for call in response.calls:
            arguments = call.arguments if isinstance(call.arguments, str) else dict(call.arguments)
            parts.append(ToolCallPart(call.name, arguments, call.id))
        if response.result:
            parts.append(ToolCallPart(RESULT_TOOL, response.result))
        usage = RequestUsage(
            input_tokens=response.input_tokens, output_tokens=response.output_tokens
        )
        return ModelResponse(parts, usage=usage, model_name=self.model_name)


def _plain(messages: list[ModelMessage]) -> Iterator[Message]:
    for part in (part for message in messages for part in message.parts):
        if isinstance(part, UserPromptPart):
            yield Message("user", str(part.content))
        elif isinstance(part, TextPart):
            yield Message("assistant", part.content)
        elif isinstance(part, ToolCallPart):
            if part.tool_name == RESULT_TOOL:
                yield Message("assistant", part.args_as_json_str())
            else:
                yield Message("call", part.args_as_json_str(), part.tool_name)
        elif isinstance(part, ToolReturnPart) and part.tool_name != RESULT_TOOL:
            yield Message("result", str(part.content), part.tool_name, part.outcome != "success")
