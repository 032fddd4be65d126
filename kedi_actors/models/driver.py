"""Driving a local model with no SDK. It's also the shortest example of how to use the port."""

import json
from typing import Any

import attrs

from kedi_actors.models.local import LocalModel, Message, Request
from kedi_actors.port import Answer, Port, ToolCall

STATE_FORMAT = "scripted"


@attrs.frozen
class _State:
    messages: tuple[Message, ...] = ()
    open_calls: tuple[ToolCall, ...] = ()


def dump_state(state: _State) -> Any:
    return [attrs.asdict(message) for message in state.messages]


def load_state(stored: Any) -> _State:
    return _State(tuple(Message(**message) for message in stored))


async def drive(model: LocalModel, instructions: str, port: Port) -> Answer:
    state: _State = port.state or _State()
    results = await port.results_of([call.id for call in state.open_calls])
    while True:
        inputs = await port.take_input(for_request=True)
        messages = (
            *state.messages,
            *(
                Message("result", result.text, call.name, result.is_error)
                for call, result in zip(state.open_calls, results, strict=True)
            ),
            *(Message("user", item.text) for item in inputs),
        )
        await port.admit_request()
        port.save(_State(messages))
        port.confirm_delivery([item.id for item in inputs], [r.call_id for r in results])
        response = await model.respond(
            Request(
                run_id=port.run_id,
                conversation_id=port.conversation_id,
                instructions=instructions,
                messages=messages,
                tools={tool.name: tool for tool in port.tools},
                output_schema=port.output_schema,
            )
        )
        port.end_request(response.input_tokens, response.output_tokens)
        said = json.dumps(response.result) if response.result else response.text
        state = _State(
            (
                *messages,
                *([Message("assistant", said)] if said else []),
                *(Message("call", json.dumps(c.arguments), c.name) for c in response.calls),
            ),
            tuple(response.calls),
        )
        port.save(state)
        if response.calls or response.result:
            port.say(response.text)
        if not response.calls:
            return response.result or response.text
        results = await port.call_tools(response.calls)
