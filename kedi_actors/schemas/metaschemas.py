"""Validators for schemas themselves, arranged to take time in proportion to their input."""

import functools
import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urljoin

from jsonschema import ValidationError, validators
from jsonschema.protocols import Validator
from jsonschema_specifications import REGISTRY as BUNDLED  # type: ignore[import-untyped]
from referencing import Registry

__all__ = ["BUNDLED", "metaschema"]


@functools.cache
def metaschema(draft: type[Validator]) -> Validator:
    """The draft's metaschema, with its vocabularies merged into one document.

    As published, it spends eight lookups on each subschema, and seconds on a large schema.
    """
    source: Any = draft.META_SCHEMA
    merged = json.loads(json.dumps(source))
    for part in merged.pop("allOf", ()):
        vocabulary = BUNDLED.contents(urljoin(source["$id"], part["$ref"]))
        for section in ("properties", "$defs"):
            merged[section] = merged.get(section, {}) | vocabulary.get(section, {})
    del merged["$schema"]  # Or jsonschema would switch back to the stock validator at each ref.
    text = re.sub(r'"\$(dynamic|recursive)Ref": "#\w*"', '"$ref": "#"', json.dumps(merged))
    text = re.sub(r'"meta/\w+#', '"#', text)
    quick = validators.extend(draft, {"uniqueItems": _unique_items})  # type: ignore[no-untyped-call]
    validator: Validator = quick(json.loads(text), registry=Registry())
    return validator


def _unique_items(_: Validator, unique: bool, items: Any, __: Any) -> Iterator[ValidationError]:
    # The stock keyword compares every pair of items that it can't sort.
    if unique and isinstance(items, list):
        distinct = {json.dumps(item, sort_keys=True) for item in items}
        if len(distinct) < len(items):
            yield ValidationError(f"{items!r} has non-unique elements")
