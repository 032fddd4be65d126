"""The directives of a profile. To add one, write its reader and give it a row in `SETTINGS`."""

from collections.abc import Callable

import attrs

from kedi_actors.lang.blocks import Block, word
from kedi_actors.lang.expressions import Types, read_type
from kedi_actors.lang.keys import Key, read_keys
from kedi_actors.lang.span import Span
from kedi_actors.lang.templates import read_plain
from kedi_actors.policy.graph import suggest


@attrs.frozen
class Directive:
    """`> keyword [target]: value`, and the lines under it."""

    keyword: str
    target: Span | None
    value: Span
    block: Block
    types: Types


@attrs.frozen
class Setting:
    field: str
    """The argument of `Profile` that it gives, which judges the value, or else "budget"."""
    read: Callable[[Directive], object]
    repeats: bool = False
    """If so, the argument is the list of all values."""


@attrs.frozen
class Entry:
    """One setting, as a file gives it."""

    directive: Directive
    setting: Setting
    value: object

    @property
    def at(self) -> Span:
        return self.directive.value


def _word(directive: Directive) -> str:
    found = word(directive.value, f"> {directive.keyword}: name")
    directive.block.check_no_body()
    return found.text


def _number(directive: Directive) -> int:
    digits = word(directive.value, f"> {directive.keyword}: 3").text
    directive.block.check_no_body()
    if not digits.isdecimal() or len(digits) > 18:
        raise directive.value.error(
            f"{directive.keyword} must be a whole number.", f"Write: > {directive.keyword}: 3"
        )
    return int(digits)


def _text(directive: Directive) -> str:
    if text := read_plain(directive.value, directive.block.body):
        return text
    raise directive.value.error("The text is missing.", "Write it here, or indented below.")


def _type(directive: Directive) -> object:
    directive.block.check_no_body()
    return read_type(directive.value, directive.types)


def _folder(directive: Directive) -> str:
    directive.block.check_no_body()
    if not (path := directive.value.text.strip("\"'")):
        raise directive.value.error("The folder is missing.", "Write: > skills: folder")
    return path if path.startswith("~") else str(directive.value.folder / path)


def _keys(directive: Directive) -> dict[str, Key]:
    at = directive.value
    if at.text or not directive.block.body:
        # What is on the line may be a secret in the wrong place.
        raise attrs.evolve(at, line=at.line[: at.start]).error(
            f"'> {directive.keyword}:' takes a block of keys.",
            "End the line at the colon, and indent 'key: value' lines below it.",
        )
    return read_keys(directive.block.body)


BUDGET_KEYS = {"request_limit": "request_limit", "tool_attempt_limit": "tool_calls_limit"}
"""The keys of `> budget:`, and the fields of `RunBudget` that they give."""


def _budget(directive: Directive) -> dict[str, int]:
    limits = {}
    for name, key in _keys(directive).items():
        if name not in BUDGET_KEYS:
            raise key.at.error(f"A budget has no {name!r}.", suggest(name, BUDGET_KEYS))
        limit = limits[BUDGET_KEYS[name]] = key.value()
        if type(limit) is not int or limit < 1:
            raise key.at.error(
                f"{name} must be a whole number of at least 1.", f"Write: {name}: 10"
            )
    return limits


SETTINGS = {
    "adapter": Setting("adapter", _word),
    "agent": Setting("adapter", _word),
    "approval": Setting("approval", _word),
    "budget": Setting("budget", _budget),
    "effort": Setting("effort", _word),
    "instructions": Setting("instructions", _text),
    "max_agents": Setting("max_agents", _number),
    "mcp": Setting("mcp", _keys, repeats=True),
    "model": Setting("model", _word),
    "output": Setting("output_type", _type),
    "settings": Setting("settings", _keys),
    "skills": Setting("skills", _folder, repeats=True),
    "subagent": Setting("subagents", _word, repeats=True),
    "system": Setting("instructions", _text),
    "use": Setting("tools", _word, repeats=True),
    "workflow": Setting("workflow", _word),
}


_OWN_FIELDS = ("cwd", "sandbox")
"""Keys of `> settings:` that bind the run, where all the others are the model's."""


def add_entry(entries: list[Entry], directive: Directive) -> None:
    setting = SETTINGS[directive.keyword]
    value = setting.read(directive)
    for earlier in entries:
        if earlier.setting.field == setting.field and (
            not setting.repeats or earlier.value == value
        ):
            raise directive.block.span.error(
                f"This repeats '> {earlier.directive.keyword}:' on line {earlier.at.number}.",
                "Keep one of the two.",
            )
    if setting.field == "settings":
        assert isinstance(value, dict)
        for key in (value.pop(field) for field in _OWN_FIELDS if field in value):
            own = attrs.evolve(directive, value=key.at)
            entries.append(Entry(own, attrs.evolve(setting, field=key.name), key.string()))
        value = {name: key.value() for name, key in value.items()}
    entries.append(Entry(directive, setting, value))
