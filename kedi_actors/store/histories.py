"""The histories that adapters stored in version 1, read as JSON with no SDK.

Each reader yields, in order, the input, the parts of replies and the results. It raises whatever
it happens to if the history is damaged.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from kedi_actors import text
from kedi_actors.transcript import Input, Notice, Opaque, Part, Sender, Text, ToolCall, ToolResult

Item: TypeAlias = Input | Notice | Part | ToolResult

_FROM_A_CHILD = re.compile(r'Message from your subagent (\S+) \((\w+)\): ("(?:[^"\\]|\\.)*")')
_NOTICES = (
    "Your result was not accepted. Repair it:\n",
    "You can't finish yet: you haven't collected the outcome of ",
    "What became of calls that you made earlier:",
    "<turn_aborted>\n",
)
# Codex tells each new thread these itself.
_FROM_CODEX = re.compile(
    r"<environment_context>.*</environment_context>|# AGENTS\.md instructions.*</INSTRUCTIONS>",
    re.S,
)


def read(format: str, state: Any) -> Iterator[Item]:
    if _is_remote(format):
        return _exchanges(state)
    if format not in _READERS:
        raise ValueError("no adapter of kedi-actors wrote it")
    return _READERS[format](state)


def session_id(format: str, state: Any) -> Any:
    return state["session"] if _is_remote(format) else None


def classified(result: ToolResult, call_id: str, name: str) -> ToolResult:
    """Only its words told a call that was stopped from one that failed, or on Codex, any other."""
    status = result.status
    if result.text.startswith("Cut off while running, because "):
        status = "cut_off"
    elif result.text.startswith("This call never started, because "):
        status = "not_started"
    elif result.text.startswith(f"{name} failed: "):
        status = "failed"
    return ToolResult(call_id, result.text, status, name)


def _is_remote(format: str) -> bool:
    return format == "acp" or format.startswith("a2a-")


def _input(said: str) -> Input | Notice:
    if found := _FROM_A_CHILD.fullmatch(said):
        return Input(json.loads(found[3]), sender=Sender(found[2], found[1]))
    return Notice(said) if said.startswith(_NOTICES) else Input(said)


def _result(call_id: str, content: Any, is_error: object = False) -> ToolResult:
    return ToolResult(call_id, "".join(_texts(content)), "failed" if is_error else "completed")


def _texts(content: Any) -> Iterator[str]:
    """Of a string or a list of blocks. A block that isn't text is kept as its JSON."""
    for block in content if isinstance(content, list) else [content]:
        said = block.get("text") if isinstance(block, dict) else block
        yield said if isinstance(said, str) else text.json_line(block)


def _text(said: str, details: Any) -> Text:
    return Text(said, commentary=(details or {}).get("phase") == "commentary")


def _exchanges(state: Any) -> Iterator[Item]:
    for asked, said in state["exchanges"]:
        yield from (_input(asked), Text(said))


def _scripted(state: Any) -> Iterator[Item]:
    for message in state:
        kind, said = message["kind"], message["text"]
        if kind == "call":
            yield ToolCall("", message["tool_name"], said)
        elif kind == "result":
            yield _result("", said, message["is_error"])
        else:
            yield _input(said) if kind == "user" else Text(said)


def _pydantic_ai(state: Any) -> Iterator[Item]:
    for message in state:
        for part in message["parts"]:
            match part["part_kind"]:
                case "user-prompt":
                    yield from map(_input, _texts(part["content"]))
                case "retry-prompt" if not part["tool_name"]:
                    yield from map(Notice, _texts(part["content"]))
                case "tool-return" | "retry-prompt":
                    failed = part.get("outcome") != "success"
                    yield _result(part["tool_call_id"], part["content"], failed)
                case "text":
                    yield _text(part["content"], part.get("provider_details"))
                case "tool-call":
                    yield ToolCall(part["tool_call_id"], part["tool_name"], part["args"])
                # Other parts of a request tell of instructions and tools, which each request has.
                case _ if message["kind"] == "response":
                    yield Opaque(part)


def _langchain(state: Any) -> Iterator[Item]:
    for message in state:
        kind, data = message["type"], message["data"]
        content = data["content"]
        if kind == "human":
            yield from map(_input, _texts(content))
        elif kind == "tool":
            yield _result(data["tool_call_id"], content, data["status"] == "error")
        elif kind != "system":
            if extra := {k: v for k, v in data["additional_kwargs"].items() if v}:
                yield Opaque(extra)
            for block in content if isinstance(content, list) else [content]:
                if isinstance(block, str):
                    yield from [Text(block)] if block else []
                elif block["type"] == "text":
                    yield _text(block["text"], block)
                elif block["type"] not in ("tool_use", "tool_call", "function_call"):
                    yield Opaque(block)
            for call in (*data["tool_calls"], *data["invalid_tool_calls"]):
                yield ToolCall(call["id"] or "", call["name"] or "", call["args"])


def _blocks(role: str, blocks: Any) -> Iterator[Item]:
    """Claude's, or DSPy's, which differ in two names."""
    for block in blocks:
        match block["type"]:
            case "tool_result":
                call_id = block.get("tool_use_id") or block["id"]
                yield _result(call_id, block["content"], block.get("is_error"))
            case _ if role != "assistant":
                yield from map(_input, _texts(block))
            case "text":
                yield Text(block["text"])
            case "tool_use" | "tool_call":
                yield ToolCall(block["id"], block["name"], block.get("input"))
            case _:
                yield Opaque(block)


def _dspy(state: Any) -> Iterator[Item]:
    for message in state:
        yield from _blocks(message["role"], message["parts"])


def _claude(state: Any) -> Iterator[Item]:
    for role, blocks in state["messages"]:
        yield from _blocks(role, blocks)
    yield from map(_input, state["unanswered"])


def _codex(state: Any) -> Iterator[Item]:
    for item in state:
        match item.get("type", "message"), item.get("role"):
            case "message", "assistant":
                yield _text("".join(_texts(item["content"])), item)
            case "message", "user":
                said = _texts(item["content"])
                yield from (_input(each) for each in said if not _FROM_CODEX.fullmatch(each))
            case "message", _:
                pass
            case "function_call", _:
                yield ToolCall(item["call_id"], item["name"], item["arguments"])
            case "custom_tool_call", _:
                yield ToolCall(item["call_id"], item["name"], {"input": item["input"]}, item)
            case "function_call_output" | "custom_tool_call_output", _:
                yield _result(item["call_id"], item["output"])
            case kind, _:
                yield Opaque(item, is_reasoning=kind == "reasoning")


_READERS: dict[str, Callable[[Any], Iterator[Item]]] = {
    "scripted": _scripted,
    "pydantic-ai": _pydantic_ai,
    "langchain": _langchain,
    "dspy": _dspy,
    "claude": _claude,
    "codex": _codex,
}
