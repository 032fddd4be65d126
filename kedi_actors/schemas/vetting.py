"""Refuse, before a run starts, a schema that no answer could be checked against."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import jsonschema
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Specification
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from kedi_actors.errors import ProfileError, describe
from kedi_actors.schemas import patterns
from kedi_actors.schemas.envelope import subschemas
from kedi_actors.schemas.metaschemas import BUNDLED, metaschema
from kedi_actors.schemas.verdicts import explain
from kedi_actors.schemas.worker import problem

_LATEST = jsonschema.Draft202012Validator
_ANNOTATIONS = {"$schema", "$defs", "definitions", "$comment", "title", "description", "default"}
_MAX_RECHECKED = 20_000


def vet(schema: Any) -> dict[str, str]:
    """Raise `ProfileError` unless the schema is valid, with refs that resolve locally.

    Returns the strict spelling of each of its patterns.
    """
    found: list[str] = []
    try:
        for node in _reachable(schema):
            found += [node.get("pattern", ""), *node.get("patternProperties", ())]
        return {pattern: _vet_pattern(pattern) for pattern in dict.fromkeys(found) if pattern}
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


def _vet_pattern(pattern: str) -> str:
    strict = patterns.strict(pattern)
    if flaw := patterns.flaw(strict):
        raise ProfileError(
            f"final_schema has a pattern that can't be used, {pattern[:200]!r}: {flaw}. "
            "Write it as a JavaScript (ECMA-262) regular expression."
        )
    return strict
