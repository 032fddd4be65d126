"""The one conversion between the transcript's values and Pydantic AI's messages.

A part's `data` is `{"parts": [...]}`: the JSON of the Pydantic AI parts that it stands for, less
what the part holds itself. The first part of a reply also has the rest of the response, under
"response", since a provider takes back ids and signatures only if it knows them for its own.
"""

import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, cast

import attrs
from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)
from pydantic_ai.tools import ToolDefinition

from kedi_actors.adapter import (
    Attachment,
    Finish,
    Message,
    Opaque,
    Part,
    Prompt,
    Reply,
    Request,
    Text,
    Tokens,
    ToolCall,
    ToolSpec,
    finish_for,
)

# A transcript has no times, and Pydantic AI tells by a digest whether a history has changed.
_NO_TIME = datetime.fromtimestamp(0, UTC)
_NOT_REPLAYED = {"usage", "state", "duration", "request_timestamp", "failed_attempts"}


def definition(tool: ToolSpec) -> ToolDefinition:
    return ToolDefinition(
        name=tool.name,
        description=tool.description,
        parameters_json_schema=tool.parameters,
        strict=False,
    )


@attrs.frozen
class Messages:
    """Converts each message once, since every request repeats all the earlier ones."""

    _in_blocks: bool
    _made: dict[int, tuple[ModelMessage, weakref.ref[Message]]] = attrs.Factory(dict)

    def __call__(self, request: Request) -> list[ModelMessage]:
        made = self._made
        return _going_on(
            request, [(made.get(id(each)) or self._make(each))[0] for each in request.messages]
        )

    def _make(self, message: Message) -> tuple[ModelMessage, weakref.ref[Message]]:
        made, key = self._made, id(message)
        # It's dropped along with the message, before that id can be used again.
        made[key] = (
            _convert(message, self._in_blocks),
            weakref.ref(message, lambda _: made.pop(key)),
        )
        return made[key]


def to_messages(request: Request, in_blocks: bool) -> list[ModelMessage]:
    return _going_on(request, [_convert(each, in_blocks) for each in request.messages])


def _convert(message: Message, in_blocks: bool) -> ModelMessage:
    return to_request(message, in_blocks) if isinstance(message, Prompt) else to_response(message)


def _going_on(request: Request, messages: list[ModelMessage]) -> list[ModelMessage]:
    match messages:
        case [*_, ModelRequest() as asked, ModelResponse() as paused]:
            # `Agent` goes on with such a response under the instructions that it finds before it.
            messages[-2] = replace(asked, instructions=request.instructions or None)
            messages[-1] = replace(paused, state="suspended")
    return messages


def to_input(prompt: Prompt, in_blocks: bool) -> UserPromptPart:
    """One message. A cache that matches whole blocks needs earlier input to stay a block."""
    said = prompt.texts if in_blocks else [prompt.text]
    return UserPromptPart(_content(said, prompt.attachments), timestamp=_NO_TIME)


def _content(texts: list[str], attachments: Sequence[Attachment]) -> str | list[UserContent]:
    if len(texts) == 1 and not attachments:
        return texts[0]
    return [*texts, *(BinaryContent(each.data, media_type=each.media_type) for each in attachments)]


def from_content(content: object) -> tuple[str, tuple[Attachment, ...]]:
    """The text and the attachments of what `to_request` put in one of its parts."""
    parts = content if isinstance(content, list) else [content]
    said = "\n\n".join(str(part) for part in parts if not isinstance(part, BinaryContent))
    binary = (part for part in parts if isinstance(part, BinaryContent))
    return said, tuple(Attachment(part.data, part.media_type) for part in binary)


def to_request(prompt: Prompt, in_blocks: bool = False) -> ModelRequest:
    parts: list[ModelRequestPart] = [
        ToolReturnPart(
            result.tool_name,
            _content([result.text], result.attachments),
            result.call_id,
            timestamp=_NO_TIME,
            outcome="failed" if result.is_error else "success",
        )
        for result in prompt.results
    ]
    if prompt.inputs:
        parts.append(to_input(prompt, in_blocks))
    return ModelRequest(parts)


def with_files_in_input(messages: list[ModelMessage]) -> list[ModelMessage]:
    """For an API whose results are only text. Pydantic AI would put their files in a user's message
    of their own, after the input, and many chat templates refuse two of those in a row.
    """
    return [_joined(each) if isinstance(each, ModelRequest) else each for each in messages]


def _joined(request: ModelRequest) -> ModelRequest:
    if not (request.parts and isinstance(said := request.parts[-1], UserPromptPart)):
        return request
    parts: list[ModelRequestPart] = []
    files: list[UserContent] = []
    for part in request.parts[:-1]:
        if isinstance(part, ToolReturnPart) and part.files:
            shown, attached = part.model_response_str_and_user_content(wrap_if_error=False)
            part = replace(cast(Any, part), content=shown)
            files += attached
        parts.append(part)
    if not files:
        return request
    content = [said.content] if isinstance(said.content, str) else said.content
    return replace(request, parts=[*parts, replace(said, content=[*files, *content])])


def to_response(reply: Reply) -> ModelResponse:
    response: dict[str, Any] = {"kind": "response", "timestamp": _NO_TIME}
    parts = []
    for part in reply.parts:
        held: dict[str, Any] = {}
        if isinstance(part, Text):
            held = {"part_kind": "text", "content": part.text}
        elif isinstance(part, ToolCall):
            held = {"part_kind": "tool-call", "tool_name": part.name, "tool_call_id": part.id}
            held["args"] = part.arguments_json
        data = part.data or {}
        response |= data.get("response", {})
        parts += [held | stored for stored in data.get("parts", [{}])]
    [message] = ModelMessagesTypeAdapter.validate_python([response | {"parts": parts}])
    assert isinstance(message, ModelResponse)
    return message


def to_reply(response: ModelResponse) -> Reply:
    [rest] = ModelMessagesTypeAdapter.dump_python(
        [response], mode="json", exclude={0: _NOT_REPLAYED}, exclude_none=True, fallback=str
    )
    parts = [_part(run) for run in _runs(rest.pop("parts"))]
    if kept := [part for part in parts if not isinstance(part, Text) or part.text.strip()]:
        kept[0].data["response"] = rest
    if reason := (response.provider_details or {}).get("refusal"):
        parts = [Text(reason)]
    return Reply(parts, tokens_of(response), finish_of(response))


def tokens_of(response: ModelResponse) -> Tokens:
    details, used = response.provider_details or {}, response.usage
    return Tokens(
        used.input_tokens,
        used.output_tokens,
        used.cache_read_tokens,
        used.cache_write_tokens,
        used.cache_write_1h_tokens,
        details.get("speed") or details.get("service_tier"),
    )


def finish_of(response: ModelResponse) -> Finish:
    details = response.provider_details or {}
    if response.state == "suspended":
        return "paused"
    if details.get("refusal"):
        return "refusal"
    if response.finish_reason == "error" and response.provider_name == "groq":
        return "malformed_call"  # Its HTTP 400, which Pydantic AI makes a response of.
    own = finish_for(details.get("finish_reason"))
    return finish_for(response.finish_reason) if own == "stop" else own


def _runs(parts: list[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    """Each part alone, except the pieces of one message, which keep the thinking between them."""
    start = 0
    while start < len(parts):
        end = start + 1
        if message := _message_of(parts[start]):
            for index in range(end, len(parts)):
                if _message_of(parts[index]) == message:
                    end = index + 1
                elif parts[index]["part_kind"] != "thinking":
                    break
        yield parts[start:end]
        start = end


def _message_of(part: dict[str, Any]) -> tuple[str | None, str | None] | None:
    """The id and the phase of a piece of text."""
    if part["part_kind"] != "text":
        return None
    return part.get("id"), part.get("provider_details", {}).get("phase")


def _part(run: list[dict[str, Any]]) -> Part:
    first = run[0]
    if first["part_kind"] == "tool-call":
        held = first.pop("tool_call_id"), first.pop("tool_name"), first.pop("args", None)
        return ToolCall(*held, data=_data_of(first))
    if not (message := _message_of(first)):
        return Opaque({"parts": run}, is_reasoning=first["part_kind"] == "thinking")
    if len(run) == 1:
        said, data = first.pop("content"), _data_of(first)
    else:
        said = "".join(piece["content"] for piece in run if _message_of(piece))
        data = {"parts": [each for each in run if not _message_of(each) or each["content"].strip()]}
    return Text(said, commentary=message[1] == "commentary", data=data)


def _data_of(rest: dict[str, Any]) -> dict[str, Any]:
    """Most parts hold nothing that their entry doesn't say already."""
    return {"parts": [rest]} if rest.keys() - {"part_kind"} else {}
