"""The entries of a transcript: input, notices, replies, results and compactions.

They are also the stored format, so a change here needs a new version in `codec`.
"""

import functools
import itertools
import json
import os
import secrets
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias, get_args

import attrs

from kedi_actors.text import clean, json_line
from kedi_actors.transcript.attachments import Attachment

RESULT_TOOL = "submit_result"
"""The tool through which a model gives a structured answer."""

Finish: TypeAlias = Literal[
    "stop",
    "paused",
    "malformed_call",
    "length",
    "context_exceeded",
    "content_filter",
    "refusal",
    "cut_off",
]
"""Why a reply ended. Only "stop" is a whole reply, whether or not it calls tools."""

_FINISHES: dict[str, Finish] = {
    **{finish: finish for finish in get_args(Finish)},
    "pause_turn": "paused",
    "malformed_function_call": "malformed_call",
    "malformed_tool_use": "malformed_call",
    "unexpected_tool_call": "malformed_call",
    "tool_use_failed": "malformed_call",
    "max_output_tokens": "length",
    "max_tokens": "length",
    "model_context_window_exceeded": "context_exceeded",
    "model_length": "context_exceeded",
    "content_filtered": "content_filter",
    "guardrail_intervened": "content_filter",
}

_STRICT = json.JSONEncoder(ensure_ascii=False, allow_nan=False)

_id_prefix = secrets.token_hex(4)
_id_counter = itertools.count(1)


def finish_for(reason: str | None) -> Finish:
    """From a provider's own word for why a reply ended."""
    return _FINISHES.get((reason or "").lower(), "stop")


def _renew_id_prefix() -> None:
    """Forked workers go on with one another's conversations, so their ids mustn't be the same."""
    global _id_prefix
    _id_prefix = secrets.token_hex(4)


os.register_at_fork(after_in_child=_renew_id_prefix)


def new_id() -> str:
    return f"msg_{_id_prefix}{next(_id_counter):x}"


@attrs.frozen
class Sender:
    """A child, as its parent knows it."""

    run_id: str
    subagent: str


@attrs.frozen
class Input:
    """A task or a message. It enters the transcript as a request leaves with it."""

    text: str = attrs.field(converter=clean)
    id: str = attrs.Factory(new_id)
    sender: Sender | None = None
    """None if it came from the owner."""
    attachments: tuple[Attachment, ...] = ()

    @property
    def shown(self) -> str:
        """As the model reads it. A child's words are quoted, so they can't pass for the owner's."""
        if self.sender is None:
            return self.text
        sender = f"{self.sender.subagent} ({self.sender.run_id})"
        return f"Message from your subagent {sender}: {json_line(self.text)}"


@attrs.frozen
class Notice:
    """The runtime's own words to the model."""

    text: str = attrs.field(converter=clean)
    id: str = attrs.Factory(new_id)

    @property
    def shown(self) -> str:
        return self.text


@attrs.frozen
class Text:
    """One whole message of a reply."""

    text: str = attrs.field(converter=clean)
    commentary: bool = False
    """Whether the provider marked it as progress, and not as the answer."""
    data: Any = attrs.field(default=None, repr=False, hash=False)
    """JSON that the adapter needs to send it back, such as the provider's id for it."""


def _as_json(arguments: Mapping[str, Any] | str | None) -> str:
    if isinstance(arguments, str):
        return clean(arguments.strip()) or "{}"
    return json_line(dict(arguments) if isinstance(arguments, Mapping) else arguments or {})


@attrs.frozen
class ToolCall:
    """A model's request to run a tool. `arguments` may be given as a dict or as JSON text."""

    id: str = attrs.field(converter=clean)
    name: str = attrs.field(converter=clean)
    arguments_json: str = attrs.field(default="{}", converter=_as_json, alias="arguments")
    """As the model wrote them, so not always valid. The runtime parses and validates them."""
    data: Any = attrs.field(default=None, repr=False, hash=False)

    @functools.cached_property
    def is_well_formed(self) -> bool:
        """Whether its arguments are a JSON object that can be sent to a provider."""
        try:
            value = json.loads(self.arguments_json)
            if value:
                _STRICT.encode(value).encode()
        except (ValueError, RecursionError):
            return False
        return isinstance(value, dict)

    @property
    def arguments(self) -> dict[str, Any]:
        """A new dict. Anything but a JSON object is kept as text under "invalid_json"."""
        if self.is_well_formed:
            return dict(json.loads(self.arguments_json))
        return {"invalid_json": self.arguments_json}


@attrs.frozen
class Opaque:
    """A part of a reply that only its adapter can read, as JSON."""

    data: Any = attrs.field(repr=False, hash=False)
    is_reasoning: bool = True
    """Reasoning may be signed, so it's sent back only along with what it was made for."""


Part: TypeAlias = Text | ToolCall | Opaque


@attrs.frozen
class Tokens:
    """What one request used. `input` includes the tokens read from and written to a cache."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    """Those of `cache_write` that are kept for an hour, which costs more."""
    service_tier: str | None = None


def _as_parts(parts: str | Iterable[Part | str]) -> tuple[Part, ...]:
    listed = [parts] if isinstance(parts, str) else parts
    return tuple([Text(part) if isinstance(part, str) else part for part in listed])


@attrs.frozen
class Reply:
    """What a model answered to one request: text, or a list of text, calls and opaque parts."""

    parts: tuple[Part, ...] = attrs.field(default=(), converter=_as_parts)
    tokens: Tokens = Tokens()
    finish: Finish = "stop"
    format: str = attrs.field(default="", repr=False)
    """Which adapters can read its parts' `data`. The runtime fills this in."""
    context: str = attrs.field(default="", repr=False)
    """A digest of the model, instructions and tools that it answered. So is this."""

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if type(part) is ToolCall]

    @property
    def texts(self) -> list[Text]:
        """Those that aren't blank."""
        return [part for part in self.parts if type(part) is Text and part.text.strip()]

    @property
    def text(self) -> str:
        return "\n\n".join(part.text for part in self.texts)

    @property
    def final_text(self) -> Text | None:
        """If it calls no tool, its last message that isn't commentary, or else its last of all."""
        texts = [] if self.calls else self.texts
        return next((t for t in reversed(texts) if not t.commentary), texts[-1] if texts else None)


@attrs.frozen
class ToolResult:
    """What became of a call. A later one for the same call, from a straggler, replaces it."""

    call_id: str = attrs.field(converter=clean)
    text: str = attrs.field(converter=clean)
    status: Literal["completed", "failed", "cut_off", "not_started"] = "completed"
    tool_name: str = ""
    attachments: tuple[Attachment, ...] = ()
    had_effects: bool = True
    """False if the call was `read_only`, or never began."""

    @property
    def is_error(self) -> bool:
        return self.status != "completed"


@attrs.frozen
class Compaction:
    """From here on, requests carry less of what came before. See `compaction`."""

    keeps: int
    """How many of the entries just before it are sent as they were."""
    result_characters: int = 0
    """What is sent of each earlier result, unless there is a summary."""
    summary: str | None = None
    """Stands for all the earlier entries but the input that `pinned` names."""
    pinned: tuple[str, ...] = ()
    tokens: int = 0
    """An estimate of what is left."""
    id: str = attrs.Factory(new_id)


Entry: TypeAlias = Input | Notice | Reply | ToolResult | Compaction
