"""Validate one value against one schema.

This file is also run as a script, so it imports nothing from kedi_actors.
"""

import faulthandler
import functools
import json
import re
import reprlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import regress
from jsonschema import Draft202012Validator, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry

_MAX_PROBLEMS = 8
_MAX_SLIPS = 1000
_MAX_MEMORY = 1 << 30


Path = Sequence[str | int]


def judge(schema: Any, value: Any) -> tuple[list[tuple[Path, str]], list[Path]]:
    """The first few ways in which `value` fails `schema`, and where it may be worth mending."""
    # Without a registry of our own, jsonschema would fetch remote refs.
    validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    errors = validator.iter_errors(value)
    first = list(islice(errors, _MAX_PROBLEMS))
    # Only a value that starts out with slips is worth reading any further.
    slips = list(_slips(first))
    if slips:
        slips += _slips(islice(errors, _MAX_SLIPS))
    return [problem(error) for error in first], slips


def _slips(errors: Iterable[ValidationError]) -> Iterator[Path]:
    for error in errors:
        yield from _slips(error.context or ())
        value = error.instance
        # A string that only breaks a rule for strings was meant as a string, unless it is blank.
        wrong_kind = error.validator in ("type", "enum", "const")
        slip = value is None or (isinstance(value, str) and (wrong_kind or not value.strip()))
        if slip and "propertyNames" not in error.absolute_schema_path:  # A key isn't a value.
            yield list(error.absolute_path)


def problem(error: ValidationError) -> tuple[Path, str]:
    error = best_match([error])
    reason = error.message.replace(repr(error.instance), reprlib.repr(error.instance), 1)
    if error.context:  # No branch came closest, so say what each one wanted.
        wants = (problem(inner)[1] for inner in error.context[:3])
        reason = f"fits no alternative: {'; '.join(wants)}"
    return list(error.absolute_path), reason


def _use_ecma(patterns: dict[str, str]) -> None:
    """jsonschema has no hook for its regex engine, and nothing else runs in this process."""

    @functools.cache
    def compiled(pattern: str) -> regress.Regex:
        return regress.Regex(patterns.get(pattern, pattern), "u")

    def additional(instance: dict[str, Any], schema: dict[str, Any]) -> Iterator[str]:
        # The stock function joins the patterns into one, which renumbers their groups.
        named, matched = schema.get("properties", ()), schema.get("patternProperties", ())
        for key in instance:
            if key not in named and not any(compiled(each).find(key) for each in matched):
                yield key

    re.search = lambda pattern, string: compiled(pattern).find(string)  # type: ignore[assignment]
    vars(sys.modules["jsonschema._keywords"])["find_additional_properties"] = additional


def _main(seconds: float) -> None:
    # This watchdog needs no GIL, so it ends a regex match too, and an orphaned worker.
    faulthandler.dump_traceback_later(seconds, exit=True)
    if sys.platform == "linux":
        import resource

        if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY, _MAX_MEMORY))
    sys.setrecursionlimit(3000)  # Room for the deepest answer, at many frames to a level.
    schema, patterns, value = json.load(sys.stdin)
    _use_ecma(patterns)
    json.dump(judge(schema, value), sys.stdout)


if __name__ == "__main__":
    _main(float(sys.argv[1]))
