"""The providers' own SDKs behind one interface, for testing the server itself.

A history is a list of `Item`s. `ask` sends one and returns what the SDK made of the response.
"""

import json

import anthropic
import attrs
import openai
import trio

from .request import Item

SCHEMA = {"type": "object", "properties": {"key": {"type": "string"}}}
_TOOL = {"name": "look", "description": "Look it up."}


@attrs.frozen
class Answer:
    items: list[Item]
    usage: tuple[int, int]
    reasoning: str | None


def _openai(server):
    return openai.AsyncOpenAI(base_url=server.env["OPENAI_BASE_URL"], api_key="x", max_retries=0)


class Chat:
    def __init__(self, server):
        self.sdk = _openai(server)

    async def ask(self, history, system="", stream=False):
        messages = [{"role": "system", "content": system}]
        for item in history:
            if item.kind == "call":
                if messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant"})
                function = {"name": item.name, "arguments": item.text}
                call = {"type": "function", "id": item.call_id, "function": function}
                messages[-1].setdefault("tool_calls", []).append(call)
            elif item.kind == "result":
                messages.append(
                    {"role": "tool", "tool_call_id": item.call_id, "content": item.text}
                )
            else:
                messages.append({"role": item.kind, "content": item.text})
        tool = {"type": "function", "function": {**_TOOL, "parameters": SCHEMA, "strict": True}}
        options = {"model": "test", "messages": messages, "tools": [tool]}
        if stream:
            response = await trio.to_thread.run_sync(self._stream, options)
        else:
            response = await self.sdk.chat.completions.create(**options)
        message, usage = response.choices[0].message, response.usage
        items = [Item("assistant", message.content)] if message.content else []
        for call in message.tool_calls or []:
            items.append(Item("call", call.function.arguments, call.function.name, call.id))
        reasoning = getattr(message, "reasoning_content", None)
        return Answer(items, (usage.prompt_tokens, usage.completion_tokens), reasoning)

    def _stream(self, options):
        # The async client drops its generators at `[DONE]`, and Trio warns when they're collected.
        usage = {"include_usage": True}
        with (
            openai.OpenAI(base_url=self.sdk.base_url, api_key="x", max_retries=0) as sdk,
            sdk.chat.completions.stream(**options, stream_options=usage) as events,
        ):
            return events.get_final_completion()


class Responses:
    def __init__(self, server):
        self.sdk = _openai(server)

    async def ask(self, history, system="", stream=False):
        options = {
            "model": "test",
            "instructions": system,
            "input": [self._entry(item) for item in history],
            "tools": [{"type": "function", **_TOOL, "parameters": SCHEMA}],
        }
        if stream:
            async with self.sdk.responses.stream(**options) as events:
                response = await events.get_final_response()
        else:
            response = await self.sdk.responses.create(**options)
        items, reasoning, usage = [], None, response.usage
        for output in response.output:
            if output.type == "reasoning":
                reasoning = output.summary[0].text
            elif output.type == "message":
                items.append(Item("assistant", output.content[0].text))
            else:
                items.append(Item("call", output.arguments, output.name, output.call_id))
        return Answer(items, (usage.input_tokens, usage.output_tokens), reasoning)

    def _entry(self, item):
        if item.kind == "call":
            call = {"call_id": item.call_id, "name": item.name, "arguments": item.text}
            return {"type": "function_call", **call}
        if item.kind == "result":
            return {"type": "function_call_output", "call_id": item.call_id, "output": item.text}
        return {"role": item.kind, "content": item.text}


class Messages:
    def __init__(self, server):
        self.sdk = anthropic.AsyncAnthropic(base_url=server.url, api_key="x", max_retries=0)

    async def ask(self, history, system="", stream=False):
        options = {
            "model": "test",
            "max_tokens": 100,
            "system": system,
            "messages": [self._message(item) for item in history],
            "tools": [{**_TOOL, "input_schema": SCHEMA}],
        }
        if stream:
            async with self.sdk.beta.messages.stream(**options) as events:  # Adds ?beta=true.
                response = await events.get_final_message()
        else:
            response = await self.sdk.messages.create(**options)
        items, reasoning, usage = [], None, response.usage
        for block in response.content:
            if block.type == "thinking":
                reasoning = block.thinking
            elif block.type == "text":
                items.append(Item("assistant", block.text))
            else:
                items.append(Item("call", json.dumps(block.input), block.name, block.id))
        return Answer(items, (usage.input_tokens, usage.output_tokens), reasoning)

    def _message(self, item):
        if item.kind == "call":
            call = {"id": item.call_id, "name": item.name, "input": json.loads(item.text)}
            return {"role": "assistant", "content": [{"type": "tool_use", **call}]}
        if item.kind == "result":
            result = {"type": "tool_result", "tool_use_id": item.call_id, "content": item.text}
            return {"role": "user", "content": [result]}
        return {"role": item.kind, "content": item.text}
