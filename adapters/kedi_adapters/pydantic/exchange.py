"""One call of either driver: what goes into each request, and what is made of each response.

The resume state is Pydantic AI's message list. It's saved as a request leaves and as its response
arrives, so an interrupt leaves it ending in one of the two, and `resume` carries on from either.
"""

import dataclasses
import itertools
from collections.abc import Awaitable, Callable, Sequence

from pydantic_ai.exceptions import ModelAPIError, ModelConnectionError, ModelHTTPError
from pydantic_ai.exceptions import ModelQuotaExceededError as OutOfCredit
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.usage import RunUsage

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
from kedi_adapters.pydantic.reading import commentary_and_answer, with_distinct_call_ids


class Exchange:
    def __init__(self, port: Port, usage: RunUsage | None = None) -> None:
        self.port = port
        self._usage = RunUsage() if usage is None else usage
        self.history: list[ModelMessage] = list(port.state or ())
        # What the next request is the first to carry.
        self._inputs: list[Input] = []
        self._results: list[ToolResult] = []

    def asking_for_result(self, parameters: ModelRequestParameters) -> ModelRequestParameters:
        """Add the result tool. The runtime validates, so that any JSON Schema will do."""
        schema = self.port.output_schema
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
            # By name alone, because the result may be that of an earlier turn.
            ids = [call.tool_call_id for call in last.tool_calls if call.tool_name != RESULT_TOOL]
            parts += self._returns(last, await self.port.results_of(ids))
        return ModelRequest([*parts, *await self.take_input()])

    async def take_input(self) -> list[UserPromptPart]:
        self._inputs = await self.port.take_input(for_request=True)
        return [UserPromptPart(item.text) for item in self._inputs]

    def is_carried_by(self, messages: Sequence[ModelMessage]) -> bool:
        """Whether `messages` end with all the input and results that the model has yet to see."""
        tail = itertools.takewhile(lambda m: isinstance(m, ModelRequest), reversed(messages))
        parts = [part for message in tail for part in message.parts]
        texts = [str(part.content) for part in parts if isinstance(part, UserPromptPart)]
        answered = {part.tool_call_id for part in parts if isinstance(part, ToolReturnPart)}
        return all(result.call_id in answered for result in self._results) and all(
            any(item.text in text for text in texts) for item in self._inputs
        )

    async def send(
        self, history: Sequence[ModelMessage], request: Callable[[], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        """Make the request that `history` ends with, as often as it takes."""
        port = self.port
        asking.set(port)

        async def deliver() -> ModelResponse:
            port.save(tuple(history))
            port.confirm_delivery([i.id for i in self._inputs], [r.call_id for r in self._results])
            self._usage.requests += 1
            self._usage.tool_calls += len(self._results)
            self._inputs, self._results = [], []
            return await request()

        response = with_distinct_call_ids(
            await retries.counted(port, deliver, _may_pass, _asked_pause)
        )
        self.history = [*history, response]
        port.save(tuple(self.history))
        used = response.usage
        port.end_request(
            used.input_tokens,
            used.output_tokens,
            cache_read_tokens=used.cache_read_tokens,
            cache_write_tokens=used.cache_write_tokens,
        )
        self._usage.incr(used)
        return response

    async def follow(self, response: ModelResponse) -> Answer | list[ModelRequestPart]:
        """Return the model's answer, or else run its tools and return their results."""
        commentary, answer = commentary_and_answer(response)
        for message in commentary:
            self.port.say(message)
        calls = [
            ToolCall(call.tool_call_id, call.tool_name, call.args or {})
            for call in response.tool_calls
            if call.tool_name != RESULT_TOOL or self.port.output_schema is None
        ]
        if calls:
            return self._returns(response, await self.port.call_tools(calls))
        return (response.tool_calls[-1].args or {}) if response.tool_calls else answer

    def _returns(
        self, response: ModelResponse, results: list[ToolResult]
    ) -> list[ModelRequestPart]:
        self._results = results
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


def _asked_pause(error: Exception) -> float | None:
    return error.retry_after if isinstance(error, ModelAPIError) else None


def _may_pass(error: Exception) -> bool:
    if isinstance(error, ModelHTTPError):
        return retries.may_pass(error.status_code) and not isinstance(error, OutOfCredit)
    return isinstance(error, ModelConnectionError)
