"""Wrap a result's schema in the object schema that a model is shown."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from referencing.jsonschema import DRAFT202012

from kedi_actors.schemas.answers import QUOTED

# These depend on where the schema sits, or belong to older drafts.
_IMMOVABLE = frozenset(
    {"$id", "$schema", "$anchor", "$dynamicAnchor", "$dynamicRef", "$vocabulary"}
    | {"id", "$recursiveAnchor", "$recursiveRef", "additionalItems", "dependencies"}
)
_NOTES = frozenset({"title", "description", "default", "examples", "discriminator"})
_NAME = re.compile(r"[\w.-]+")


class Embedded(NamedTuple):
    """A 2020-12 schema whose every `$ref` is `#/$defs/<a key of definitions>`."""

    root: dict[str, Any]
    definitions: dict[str, Any]


def wrap(schema: Any, embedded: Embedded | None) -> dict[str, Any]:
    """The envelope. A schema that couldn't be embedded is quoted in a description."""
    quoted = QUOTED + json.dumps(schema, ensure_ascii=False)
    root, definitions = embedded or ({"description": quoted}, {})
    return {
        "type": "object",
        "properties": {
            "task_summary": {"type": "string", "description": "What you did and found, briefly."},
            "final_result": root,
        },
        "required": ["task_summary", "final_result"],
        "additionalProperties": False,
        **({"$defs": definitions} if definitions else {}),
    }


def embed(schema: Any) -> Embedded | None:
    """Make a valid 2020-12 schema movable, or return None if that could change its meaning."""
    if isinstance(schema, bool):
        return Embedded({}, {}) if schema else None
    root = json.loads(json.dumps(schema))
    for key in ("$schema", "$id"):
        root.pop(key, None)

    definitions: dict[str, Any] = {}
    names: dict[str, str] = {}

    def hoist(ref: str, name: str, definition: Any) -> None:
        while name in definitions:
            name += "_"
        names[ref], definitions[name] = name, definition

    nodes = list(subschemas(root))
    for section in ("$defs", "definitions"):
        for name, definition in root.pop(section, {}).items():
            if _NAME.fullmatch(name):
                hoist(f"#/{section}/{name}", name, definition)
    if any(node.get("$ref") == "#" for node in nodes):
        hoist("#", "Result", root)
        root = {"$ref": f"#/$defs/{names['#']}"}

    for node in nodes:
        if not _IMMOVABLE.isdisjoint(node) or _garbled_by_sdk(node):
            return None
        if "$ref" in node:
            if node["$ref"] not in names:
                return None
            node["$ref"] = f"#/$defs/{names[node['$ref']]}"
    return Embedded(root, definitions)


def _garbled_by_sdk(node: dict[str, Any]) -> bool:
    # Pydantic AI moves a `$ref` with siblings into `anyOf`, over any that was there, and merges
    # a lone union member into an untyped parent, whose own keywords may then mean something else.
    if "$ref" in node and "anyOf" in node:
        return True
    lone = any(len(node.get(union, ())) == 1 for union in ("allOf", "anyOf", "oneOf"))
    return lone and "type" not in node and len(node.keys() - _NOTES) > 1


def subschemas(schema: Any) -> Iterator[dict[str, Any]]:
    """Every object subschema of a 2020-12 schema, itself included. Refs aren't followed."""
    if isinstance(schema, dict):
        yield schema
        for inner in DRAFT202012.subresources_of(schema):
            yield from subschemas(inner)
