"""Validate one value against one schema.

This file is also run as a script, so it imports nothing from kedi_actors.
"""

import faulthandler
import json
import re
import reprlib
import sys
from collections.abc import Sequence
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry

_MAX_PROBLEMS = 8
_MAX_MEMORY = 1 << 30


def problems(schema: Any, value: Any) -> list[tuple[Sequence[str | int], str]]:
    """The first few ways in which `value` fails `schema`, as paths and reasons."""
    # Without a registry of our own, jsonschema would fetch remote refs.
    validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    return [problem(error) for error in islice(validator.iter_errors(value), _MAX_PROBLEMS)]


def problem(error: ValidationError) -> tuple[Sequence[str | int], str]:
    error = best_match([error])
    reason = error.message.replace(repr(error.instance), reprlib.repr(error.instance), 1)
    if error.context:  # No branch came closest, so say what each one wanted.
        wants = (problem(inner)[1] for inner in error.context[:3])
        reason = f"fits no alternative: {'; '.join(wants)}"
    return list(error.absolute_path), reason


def _search(pattern: str, string: str) -> object:
    try:
        return re.compile(pattern).search(string)
    except re.error:
        import regex  # type: ignore[import-untyped]  # It knows ECMA's \p{...} and (?<name>...).

        return regex.search(pattern, string)


def _main(seconds: float) -> None:
    # This watchdog needs no GIL, so it ends a regex match too, and an orphaned worker.
    faulthandler.dump_traceback_later(seconds, exit=True)
    if sys.platform == "linux":
        import resource

        if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY, _MAX_MEMORY))
    sys.setrecursionlimit(3000)  # Room for the deepest answer, at many frames to a level.
    # jsonschema has no hook for its regex engine, and nothing else runs in this process.
    re.search = _search  # type: ignore[assignment]
    json.dump(problems(*json.load(sys.stdin)), sys.stdout)


if __name__ == "__main__":
    _main(float(sys.argv[1]))
