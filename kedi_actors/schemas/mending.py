"""Undo the slips that models make in JSON: encoding it once too often, or filling in a blank.

Only a spot that a validator has refused is touched, so what is valid as written keeps its meaning.
A caller takes the mended value only if that is valid, and otherwise reports the first problems.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from kedi_actors.schemas.values import MAX_DEPTH, MAX_VALUES, flaws

Path: TypeAlias = Sequence[str | int]

ROUNDS = 3
"""How often a value is mended and validated again. Decoding a part may uncover more slips."""


def decoded(value: Any) -> Any:
    """What a string of JSON stands for, within the limits of a result. Anything else is itself."""
    if isinstance(value, str):
        try:
            inner = json.loads(value)
        except (ValueError, RecursionError):
            return value
        if not any(flaws(inner, max_depth=MAX_DEPTH, max_values=MAX_VALUES)):
            return inner
    return value


def mended(text: str, schema: Any, refused: Iterable[Path]) -> str | None:
    """JSON text with the slips at these paths undone, or None if there are none."""
    top, changed = [json.loads(text)], False
    for path in set(map(tuple, refused)):
        holder: Any = top
        *above, last = (0, *path)
        for step in above:
            holder = holder[step]
        value = holder[last]
        blank = value is None or (isinstance(value, str) and not value.strip())
        if blank and path and _is_optional(schema, path):
            del holder[last]
        else:
            holder[last] = decoded(value)
            if holder[last] is value:
                continue
        changed = True
    return json.dumps(top[0]) if changed else None


def _is_optional(schema: Any, path: Path) -> bool:
    """Whether a property may be left out. An entry of a mapping is data, so it never may."""
    nodes = list(_alternatives(schema, [schema]))
    for step in path[:-1]:
        nodes = list(_alternatives(schema, [_member(node, step) for node in nodes]))
    name = path[-1]
    return any(
        name in _keyword(node, "properties", dict) and name not in _keyword(node, "required", list)
        for node in nodes
    )


def _keyword(node: dict[str, Any], name: str, kind: type) -> Any:
    # In an older draft, the same name may hold anything.
    return node[name] if isinstance(node.get(name), kind) else kind()


def _member(node: dict[str, Any], step: str | int) -> Any:
    if isinstance(step, str):
        return _keyword(node, "properties", dict).get(step, node.get("additionalProperties"))
    leading = _keyword(node, "prefixItems", list)
    return leading[step] if step < len(leading) else node.get("items")


def _alternatives(root: Any, pending: list[Any]) -> Iterator[dict[str, Any]]:
    """These subschemas, and all that they lead to through unions and local refs."""
    seen: set[int] = set()
    while pending:
        node = pending.pop()
        if isinstance(node, dict) and id(node) not in seen:
            seen.add(id(node))
            yield node
            for union in ("allOf", "anyOf", "oneOf"):
                pending += _keyword(node, union, list)
            if (ref := str(node.get("$ref"))) == "#" or ref.startswith("#/"):
                target = root
                for name in ref.split("/")[1:]:
                    target = target.get(name) if isinstance(target, dict) else None
                pending.append(target)
