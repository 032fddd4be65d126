"""Refuse, before a run starts, a schema that no answer could be checked against."""

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from re import _parser  # type: ignore[attr-defined]
from typing import Any

import jsonschema
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Specification
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from kedi_actors.errors import ProfileError, describe
from kedi_actors.schemas.envelope import subschemas
from kedi_actors.schemas.metaschemas import BUNDLED, metaschema
from kedi_actors.schemas.verdicts import explain
from kedi_actors.schemas.worker import problem

_LATEST = jsonschema.Draft202012Validator
_ANNOTATIONS = {"$schema", "$defs", "definitions", "$comment", "title", "description", "default"}
_MAX_RECHECKED = 20_000
_ECMA_ONLY = re.compile(r"(?P<property>\\[pP]\{[\w=]+\})|\\.|(?P<group>\(\?<(?![=!]))")


def vet(schema: Any) -> None:
    """Raise `ProfileError` unless the schema is valid, with refs that resolve locally."""
    try:
        for node in _reachable(schema):
            if "pattern" in node:
                _vet_pattern(node["pattern"])
            for pattern in node.get("patternProperties", ()):
                _vet_pattern(pattern)
    except ProfileError:
        raise
    except (AttributeError, TypeError, ValueError) as error:  # What a metaschema lets through.
        raise ProfileError(
            f"final_schema can't be read ({describe(error)[:200]}). "
            "Check its $id and $schema values, and keep to one draft."
        ) from error


def reads_as_latest(schema: Any) -> bool:
    """Whether a vetted schema would mean the same if it were taken for draft 2020-12."""
    draft = _draft_of(schema)
    if draft is _LATEST:
        return True
    if draft is jsonschema.Draft3Validator or not metaschema(_LATEST).is_valid(schema):
        return False
    newer = _LATEST.VALIDATORS.keys() - draft.VALIDATORS.keys()
    return all(
        # Older drafts ignore the siblings of a `$ref`.
        newer.isdisjoint(node) and ("$ref" not in node or node.keys() - _ANNOTATIONS == {"$ref"})
        for node in subschemas(schema)
    )


def _draft_of(schema: Any) -> Any:
    declared = isinstance(schema, dict) and isinstance(schema.get("$schema"), str)
    return validator_for(schema, _LATEST) if declared else _LATEST


def _reachable(schema: Any) -> Iterator[dict[str, Any]]:
    """Each subschema that validation could come to, once its shape has been checked."""
    draft = _draft_of(schema)
    dialect: Specification[Any] = specification_with(draft.META_SCHEMA["$schema"])
    _vet_shape(draft, schema, "final_schema")
    root = dialect.create_resource(schema)
    registry = BUNDLED.with_resource(root.id() or "", root)
    # Crawling once spares each lookup a crawl, but trips on some valid `dependencies`.
    with suppress(AttributeError, TypeError):
        registry = registry.crawl()

    seen = {id(BUNDLED.contents(uri)) for uri in BUNDLED}
    pending = [(root, registry.resolver(root.id() or ""))]
    refs: list[tuple[str, Any]] = []
    rechecked = 0
    while pending or refs:
        if pending:
            resource, resolver = pending.pop()
            seen.add(id(node := resource.contents))
            if isinstance(node, dict):
                yield node
                refs += [(node[key], resolver) for key in ("$ref", "$dynamicRef") if key in node]
                pending += [
                    (inner, resolver.in_subresource(inner))
                    for inner in resource.subresources()
                    if isinstance(inner.contents, dict) and id(inner.contents) not in seen
                ]
            continue
        ref, resolver = refs.pop()
        target = _resolve(ref, resolver)
        if id(target.contents) not in seen:
            # A pointer may lead where the metaschema never looked, such as an unknown keyword.
            rechecked += str(target.contents).count(",") + 1
            if rechecked > _MAX_RECHECKED:
                raise ProfileError("final_schema has too many overlapping refs. Use $defs.")
            _vet_shape(draft, target.contents, f"final_schema's $ref {ref}")
            pending.append((dialect.create_resource(target.contents), target.resolver))


def _vet_shape(draft: type[Validator], schema: Any, where: str) -> None:
    if error := next(iter(metaschema(draft).iter_errors(schema)), None):
        raise ProfileError(
            f"{explain(where, problem(error))}. That isn't valid JSON Schema: correct it, "
            "or name the draft that it was written for in $schema."
        )


def _resolve(ref: str, resolver: Any) -> Any:
    try:
        return resolver.lookup(ref)
    except (Unresolvable, TypeError, ValueError):
        raise ProfileError(
            f"final_schema has a $ref to {ref[:200]!r}, which isn't in the schema. "
            "Nothing is ever fetched: put the definition under $defs and refer to it there."
        ) from None


def _vet_pattern(pattern: str) -> None:
    # Only parse it: compiling a hostile pattern can take seconds in `re`, and gigabytes in `regex`.
    try:
        with warnings.catch_warnings(action="ignore"):
            _parser.parse(_ECMA_ONLY.sub(_stand_in, pattern))
    except (re.error, OverflowError, RecursionError) as error:
        raise ProfileError(
            f"final_schema has a pattern that can't be used, {pattern[:200]!r}: {error}. "
            "Write it in the syntax of Python's re."
        ) from None


def _stand_in(token: re.Match[str]) -> str:
    """What `re` can parse in place of the ECMA syntax that the worker leaves to `regex`."""
    if token["property"]:
        import regex  # type: ignore[import-untyped]

        try:
            regex.compile(token[0])
        except regex.error:
            raise re.error(f"unknown property {token[0][:50]}") from None
        return r"\w"
    return "(?P<" if token["group"] else token[0]
