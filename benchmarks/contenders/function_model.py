"""Pydantic AI's `FunctionModel`, shared by every contender that is built on Pydantic AI.

The functions are async, or each request would go through a thread. Responses state their usage, or
the model would estimate it from the whole history.
"""

from functools import partial

from pydantic_ai.messages import (
    ModelResponse,
    RetryPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from benchmarks.probe import Transcript


def child_model(probe):
    async def child(messages, info):
        return response(probe.respond(partial(read, messages)))

    return FunctionModel(child)


def parent_model(delegation):
    """`delegation` turns a task into the call that hands it to the child."""

    async def parent(messages, info):
        last = messages[-1].parts[-1]
        if isinstance(last, UserPromptPart):
            return response([delegation(last.content)])
        return response(str(last.content))

    return FunctionModel(parent)


def response(reply):
    if isinstance(reply, str):
        parts = [TextPart(reply)]
    else:
        parts = [ToolCallPart(call.name, call.arguments, call.id) for call in reply]
    return ModelResponse(parts, usage=RequestUsage(input_tokens=10, output_tokens=5))


def read(messages):
    parts = [part for message in messages for part in message.parts]
    return Transcript(
        [str(part.content) for part in parts if isinstance(part, UserPromptPart)],
        [part.tool_call_id for part in parts if isinstance(part, ToolCallPart)],
        {
            part.tool_call_id: str(part.content)
            for part in parts
            if isinstance(part, ToolReturnPart | RetryPromptPart)
        },
    )
