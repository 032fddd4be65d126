"""One call of either driver: what goes into each request, and what is made of each response.

The resume state is Pydantic AI's message list. It's saved as a request leaves and as its response
arrives, so an interrupt leaves it ending in one of the two, and `resume` carries on from either.
"""

import dataclasses
import itertools
from collections.abc import Awaitable, Callable, Sequence

import anyio
from pydantic_ai.exceptions import ModelAPIError, ModelConnectionError, ModelHTTPError
from pydantic_ai.exceptions import ModelQuotaExceededError as OutOfCredit
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.usage import RunUsage

from kedi_actors.events import new_message_id
from kedi_actors.port import (
    RESULT_RECEIVED,
    RESULT_TOOL,
    RESULT_TOOL_DESCRIPTION,
    Answer,
    Input,
    Port,
    ToolCall,
    ToolResult,
)
from kedi_adapters import retries
from kedi_adapters.pydantic.local import asking


class Exchange:
    def __init__(self, port: Port, usage: RunUsage | None = None) -> None:
        self._port, self._usage = port, usage
        self.history: list[ModelMessage] = list(port.state or ())
        self.inputs: list[Input] = []
        """Taken for the next request, and not yet delivered."""
        self._call_ids: list[str] = []

    def tools(self) -> list[ToolDefinition]:
        return [
            ToolDefinition(
                name=tool.name,
                description=tool.description,
                parameters_json_schema=tool.parameters,
                strict=False,
            )
            for tool in self._port.tools
        ]

    def asking_for_result(self, parameters: ModelRequestParameters) -> ModelRequestParameters:
        """Add the result tool. The runtime validates, so that any JSON Schema will do."""
        schema = self._port.output_schema
        if schema is None:
            return parameters
        tool = ToolDefinition(
            name=RESULT_TOOL,
            description=RESULT_TOOL_DESCRIPTION,
            parameters_json_schema=schema,
            strict=False,
            kind="output",
        )
        return dataclasses.replace(
            parameters, output_mode="tool", output_tools=[tool], allow_text_output=False
        )

    async def resume(self) -> ModelRequest:
        """The first request: whatever was left unanswered, then the input that is waiting."""
        parts: list[ModelRequestPart] = []
        while self.history and isinstance(last := self.history[-1], ModelRequest):
            parts[:0] = last.parts
            self.history.pop()
        if not parts and self.history and isinstance(last := self.history[-1], ModelResponse):
            ids = [call.tool_call_id for call in last.tool_calls if not self._is_result(call)]
            parts += self._returns(last, await self._port.results_of(ids))
        return ModelRequest([*parts, *await self.take_input()])

    async def take_input(self) -> list[UserPromptPart]:
        self.inputs = await self._port.take_input()
        return [UserPromptPart(item.text) for item in self.inputs]

    async def send(
        self, history: Sequence[ModelMessage], request: Callable[[], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        """Make the request that `history` ends with, as often as it takes."""
        port = self._port
        asking.set(port)
        for failures in itertools.count(1):
            await port.admit_request()
            port.save(tuple(history))
            port.confirm_delivery([item.id for item in self.inputs], self._call_ids)
            if self._usage is not None:
                self._usage.requests += 1
            try:
                response = _with_distinct_call_ids(await request())
            except ModelAPIError as error:
                port.end_request()
                pause = retries.pause(failures, error.retry_after) if _may_pass(error) else None
                if pause is None:
                    raise
                await anyio.sleep(pause)
            else:
                break
        self.history = [*history, response]
        port.save(tuple(self.history))
        port.end_request(response.usage.input_tokens, response.usage.output_tokens)
        if self._usage is not None:
            self._usage.incr(response.usage)
        return response

    async def follow(self, response: ModelResponse) -> Answer | list[ModelRequestPart]:
        """Return the model's answer, or else run its tools and return their results."""
        calls = [
            ToolCall(call.tool_call_id, call.tool_name, call.args or {})
            for call in response.tool_calls
            if not self._is_result(call)
        ]
        said = _messages(response)
        answer: Answer = ""
        if not response.tool_calls:
            if response.finish_reason in ("length", "content_filter"):
                raise RuntimeError(
                    f"the provider cut the answer short (finish_reason={response.finish_reason!r})"
                )
            answer = said.pop()[1] if said else ""
        for _, message in said:
            self._port.say(message)
        if not calls:
            return (response.tool_calls[-1].args or {}) if response.tool_calls else answer
        if self._usage is not None:
            self._usage.tool_calls += len(calls)
        return self._returns(response, await self._port.call_tools(calls))

    def _is_result(self, call: ToolCallPart) -> bool:
        return call.tool_name == RESULT_TOOL and self._port.output_schema is not None

    def _returns(
        self, response: ModelResponse, results: list[ToolResult]
    ) -> list[ModelRequestPart]:
        self._call_ids = [result.call_id for result in results]
        by_id = {result.call_id: result for result in results}
        parts: list[ModelRequestPart] = []
        for call in response.tool_calls:
            result = by_id.get(call.tool_call_id) or ToolResult("", RESULT_RECEIVED)
            parts.append(
                ToolReturnPart(
                    call.tool_name,
                    result.text,
                    call.tool_call_id,
                    outcome="failed" if result.is_error else "success",
                )
            )
        return parts


def _messages(response: ModelResponse) -> list[tuple[bool, str]]:
    """The whole messages in a response. Those that the provider marks as commentary come first."""
    texts = [part for part in response.parts if isinstance(part, TextPart)]
    messages = [
        (phase != "commentary", "".join(part.content for part in parts))
        for (_, phase), parts in itertools.groupby(
            texts, lambda part: (part.id, (part.provider_details or {}).get("phase"))
        )
    ]
    return sorted(messages, key=lambda message: message[0])


def _with_distinct_call_ids(response: ModelResponse) -> ModelResponse:
    """Results are journalled by id, and some models give a whole batch the same one."""
    seen = set()
    for call in response.tool_calls:
        if call.tool_call_id in seen:
            call.tool_call_id = new_message_id()
        seen.add(call.tool_call_id)
    return response


def _may_pass(error: ModelAPIError) -> bool:
    if isinstance(error, ModelHTTPError):
        return retries.may_pass(error.status_code) and not isinstance(error, OutOfCredit)
    return isinstance(error, ModelConnectionError)
