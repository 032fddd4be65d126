"""A model request, in the same shape for every protocol."""

import base64
import re
from typing import Literal

import attrs


@attrs.frozen
class Item:
    """One piece of the conversation. A call's `text` is its JSON arguments."""

    kind: Literal["user", "assistant", "call", "result"]
    text: str
    name: str | None = None
    call_id: str | None = None
    is_error: bool | None = None


def _name_results(items):
    """No protocol repeats the tool's name in a result, so take it from the call."""
    names = {item.call_id: item.name for item in items if item.kind == "call"}
    return [
        attrs.evolve(item, name=names.get(item.call_id)) if item.kind == "result" else item
        for item in items
    ]


def _attachments(value):
    match value:
        case {"type": "image" | "document", "source": {"media_type": kind, "data": data}}:
            yield kind, base64.b64decode(data)
        case (
            {"type": "image_url", "image_url": {"url": url}}
            | {"type": "file", "file": {"file_data": url, "filename": _}}
            | {"type": "input_image", "image_url": url}
            | {"type": "input_file", "file_data": url, "filename": _}
        ):
            kind, data = re.fullmatch("data:(.+?);base64,(.*)", url).groups()
            yield kind, base64.b64decode(data)
        case dict() | list():
            for item in value.values() if isinstance(value, dict) else value:
                yield from _attachments(item)


@attrs.frozen(kw_only=True)
class Request:
    """What a client sent. The names in `headers` are lower case."""

    protocol: Literal["chat", "responses", "messages"]
    body: dict = attrs.field(repr=False)
    size: int
    headers: dict[str, str] = attrs.field(repr=False)
    model: str
    system: str
    tools: dict[str, dict] = attrs.field(repr=False)
    descriptions: dict[str, str] = attrs.field(repr=False)
    items: list[Item] = attrs.field(converter=_name_results)

    @property
    def user_texts(self):
        return [item.text for item in self.items if item.kind == "user"]

    @property
    def attachments(self):
        """The media type and the bytes of each image and document, wherever it is, in order."""
        return list(_attachments(self.body))

    @property
    def calls(self):
        return [item for item in self.items if item.kind == "call"]

    @property
    def forces_a_call(self):
        choice = self.body.get("tool_choice") or "auto"
        return (choice if isinstance(choice, str) else choice["type"]) not in ("auto", "none")

    @property
    def results(self):
        return [item for item in self.items if item.kind == "result"]

    @property
    def text(self):
        return "\n".join(item.text for item in self.items)
