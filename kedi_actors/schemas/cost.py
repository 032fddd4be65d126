"""Decide, without running it, whether a validation is cheap enough for the event loop.

With its refs written out, a schema applies each of its parts to each part of a value at most
once. So the work is bounded by the product of their sizes, unless a keyword breaks that rule.
"""

import json
import math

from kedi_actors.schemas.envelope import Embedded, subschemas

_BUDGET = 10_000
_MAX_REFS = 32
_UNBOUNDED = frozenset(
    {"pattern", "patternProperties", "unevaluatedItems", "unevaluatedProperties"}
)


def size(text: str) -> int:
    """At least the number of values in JSON text, with long strings counted as several."""
    return 1 + sum(map(text.count, ",[{")) + len(text) // 1000


def cheap_size(schema: Embedded) -> int:
    """The `size` of the largest value that is cheap to validate, or 0 if none is."""
    weight = refs = 0
    pairwise = False
    pending = [schema.root]
    while pending:
        part = pending.pop()
        weight += size(json.dumps(part))
        for node in subschemas(part):
            pairwise |= "uniqueItems" in node
            if "$ref" in node:
                refs += 1
                pending.append(schema.definitions[node["$ref"].removeprefix("#/$defs/")])
            # A recursive schema has no end of refs, so it leaves here too.
            if refs > _MAX_REFS or weight > _BUDGET or not _UNBOUNDED.isdisjoint(node):
                return 0
    return math.isqrt(_BUDGET // weight) if pairwise else _BUDGET // weight
