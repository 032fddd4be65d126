"""A model request, in the same shape for every protocol."""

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
