"""A tool's schema in the one shape that every provider takes: an object with properties.

Anthropic and OpenAI refuse a whole request for an `anyOf`, `oneOf` or `allOf` at the root of one
tool's schema. So the model sees a looser one, and calls are checked against the server's own.
"""

import json
import re
from typing import Any

import attrs

from kedi_actors import text

_CHOICES = ("anyOf", "oneOf")
_NOT_AT_THE_ROOT = (*_CHOICES, "allOf", "$ref", "not", "enum", "const", "if", "then", "else")
_MAX_DEPTH = 32
_INTO_A_BRANCH = re.compile(r'(?<="\$ref": "#/)(?=(?:anyOf|oneOf|allOf)/)')


@attrs.define
class _Shape:
    properties: dict[str, dict[str, Any]] = attrs.Factory(dict)
    """Each one's schemas, by their JSON, so that equal ones count once."""
    required: dict[str, None] = attrs.Factory(dict)
    forms: dict[str, None] = attrs.Factory(dict)
    """A sentence for each choice that the flat schema can't express."""


def flatten(schema: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """The schema to show, and what the tool's description should add. `schema` must be valid."""
    flat = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_ROOT}
    flat |= {"type": "object", "properties": schema.get("properties", {})}
    if not (removed := {key: schema[key] for key in schema if key not in flat}):
        return flat, ""
    shape = _shape(schema, schema, {}, 0)
    flat["properties"] = {name: _either(each) for name, each in shape.properties.items()}
    if shape.required:
        flat["required"] = list(shape.required)
    if _INTO_A_BRANCH.search(json.dumps(flat)):  # Zod writes these for a part that it repeats.
        flat["$defs"] = flat.get("$defs", {}) | {"_root": removed}
        flat = json.loads(_INTO_A_BRANCH.sub("$defs/_root/", json.dumps(flat)))
    return flat, " ".join(shape.forms)


def _shape(schema: object, root: dict[str, Any], seen: dict[str, _Shape], depth: int) -> _Shape:
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return _Shape()
    shape = _Shape(
        {name: {json.dumps(each): each} for name, each in schema.get("properties", {}).items()},
        dict.fromkeys(schema.get("required", ())),
    )
    parts = [_shape(part, root, seen, depth + 1) for part in schema.get("allOf", ())]
    if reference := schema.get("$ref"):
        if reference not in seen:
            seen[reference] = _Shape()  # What a loop of references finds.
            seen[reference] = _shape(_target(reference, root), root, seen, depth + 1)
        parts.append(seen[reference])
    for choice in filter(None, map(schema.get, _CHOICES)):
        branches = [_shape(branch, root, seen, depth + 1) for branch in choice]
        shared = [
            name for name in branches[0].required if all(name in b.required for b in branches)
        ]
        forms = f"Give the arguments of one of these: {' or '.join(map(_form, branches))}."
        parts += [_Shape(branch.properties) for branch in branches]
        parts.append(_Shape({}, dict.fromkeys(shared), {forms: None}))
    for part in parts:
        for name, schemas in part.properties.items():
            shape.properties.setdefault(name, {}).update(schemas)
        shape.required |= part.required
        shape.forms |= part.forms
    return shape


def _target(reference: str, root: Any) -> object:
    for step in reference.removeprefix("#/").split("/"):
        key = step.replace("~1", "/").replace("~0", "~")
        root = root.get(key) if isinstance(root, dict) else None
    return root


def _either(schemas: dict[str, Any]) -> Any:
    first, *others = schemas.values()
    return {"anyOf": [first, *others]} if others else first


def _form(branch: _Shape) -> str:
    """Such as (kind="file", path, optional mode)."""
    words = []
    for name in branch.properties | branch.required:
        word = name if name in branch.required else f"optional {name}"
        match list(branch.properties.get(name, {}).values()):
            case [{"const": value} | {"enum": [value]}]:
                word += f"={text.json_line(value)}"
        words.append(word)
    return f"({', '.join(words)})"
