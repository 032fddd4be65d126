"""Two controls: a tool loop written by hand, on bare HTTP and on the provider's SDK.

Both keep the history as plain dicts. Of a stream, they take the text and the call's id and
arguments, which is the least that a loop needs.
"""

import json
from functools import reduce

import httpx2

from benchmarks.steps.client import Client, model_name
from benchmarks.steps.script import INSTRUCTIONS

_FETCH = {"name": "fetch", "description": "Fetch one record."}
_SCHEMA = {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}


class Chat:
    path, history = "chat/completions", "messages"
    opening = ({"role": "system", "content": INSTRUCTIONS},)
    setup = (("tools", [{"type": "function", "function": _FETCH | {"parameters": _SCHEMA}}]),)

    def read(self, data, get):
        """The text, the call's id and its arguments, or those pieces of them that `data` has."""
        if not (choices := get(data, "choices")):
            return
        message = get(choices[0], "message") or get(choices[0], "delta")
        yield "text", get(message, "content")
        for call in get(message, "tool_calls") or ():
            yield "id", get(call, "id")
            yield "arguments", get(get(call, "function"), "arguments")

    def step(self, text, id, arguments, result):
        call = {"id": id, "type": "function", "function": {"name": "fetch", "arguments": arguments}}
        return [
            {"role": "assistant", "content": text, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": id, "content": result},
        ]


class Responses:
    path, history, opening = "responses", "input", ()
    setup = (
        ("instructions", INSTRUCTIONS),
        ("tools", [{"type": "function", "parameters": _SCHEMA} | _FETCH]),
    )

    def read(self, data, get):
        match get(data, "type"):
            case "response.output_text.delta":
                yield "text", get(data, "delta")
            case "response.output_item.done" if get(get(data, "item"), "type") == "function_call":
                yield "id", get(get(data, "item"), "call_id")
                yield "arguments", get(get(data, "item"), "arguments")
            case None:
                message, *calls = get(data, "output")
                yield "text", get(get(message, "content")[0], "text")
                for call in calls:
                    yield "id", get(call, "call_id")
                    yield "arguments", get(call, "arguments")

    def step(self, text, id, arguments, result):
        return [
            {"role": "assistant", "content": text},
            {"type": "function_call", "call_id": id, "name": "fetch", "arguments": arguments},
            {"type": "function_call_output", "call_id": id, "output": result},
        ]


class Messages:
    path, history, opening = "messages", "messages", ()
    setup = (
        ("system", INSTRUCTIONS),
        ("max_tokens", 4096),
        ("tools", [_FETCH | {"input_schema": _SCHEMA}]),
    )

    def read(self, data, get):
        match get(data, "type"):
            case "content_block_start":
                yield "id", get(get(data, "content_block"), "id")
            case "content_block_delta":
                yield "text", get(get(data, "delta"), "text")
                yield "arguments", get(get(data, "delta"), "partial_json")
            case "message":
                text, *calls = get(data, "content")
                yield "text", get(text, "text")
                for call in calls:
                    yield "id", get(call, "id")
                    yield "arguments", json.dumps(get(call, "input"))

    def step(self, text, id, arguments, result):
        call = {"type": "tool_use", "id": id, "name": "fetch", "input": json.loads(arguments)}
        answer = {"type": "tool_result", "tool_use_id": id, "content": result}
        return [
            {"role": "assistant", "content": [{"type": "text", "text": text}, call]},
            {"role": "user", "content": [answer]},
        ]


PROTOCOLS = {"chat": Chat(), "responses": Responses(), "messages": Messages()}


class ByHand(Client):
    def build(self, protocol):
        return protocol, self.connect(protocol)

    async def run(self, agent, task):
        return await self.stream(agent, task, None)

    async def stream(self, agent, task, hear):
        name, client = agent
        protocol = PROTOCOLS[name]
        history = [*protocol.opening, {"role": "user", "content": task}]
        body = {"model": model_name(name), "stream": bool(hear), protocol.history: history}
        body.update(protocol.setup)
        while True:
            reply = {"text": "", "id": "", "arguments": ""}
            async for data in self.send(client, body):
                for key, piece in protocol.read(data, self.get):
                    reply[key] += piece or ""
                    if hear and piece and key == "text":
                        hear(piece)
            if not reply["id"]:
                return reply["text"]
            result = await self.fetch(**json.loads(reply["arguments"]))
            history += protocol.step(**reply, result=result)


class BareHttp(ByHand):
    get = staticmethod(dict.get)

    def connect(self, protocol):
        limits = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)  # As the SDKs.
        client = httpx2.AsyncClient(timeout=600, limits=limits)
        return client, f"{self.url}/v1/{PROTOCOLS[protocol].path}"

    async def send(self, connection, body):
        client, url = connection
        if not body["stream"]:
            yield (await client.post(url, json=body)).raise_for_status().json()
            return
        async with client.stream("POST", url, json=body) as response:
            async for line in response.raise_for_status().aiter_lines():
                if line.startswith("data: {"):
                    yield json.loads(line[6:])


class Sdk(ByHand):
    @staticmethod
    def get(value, name):
        return vars(value).get(name)

    def connect(self, protocol):
        import anthropic
        import openai

        client = anthropic.AsyncAnthropic() if protocol == "messages" else openai.AsyncOpenAI()
        return reduce(getattr, PROTOCOLS[protocol].path.split("/"), client)

    async def send(self, resource, body):
        response = await resource.create(**body)
        if not body["stream"]:
            yield response
            return
        async for event in response:
            yield event
