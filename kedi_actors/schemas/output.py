"""What a run must hand back."""

import functools
import json
from collections.abc import Hashable
from typing import Any, Protocol

import attrs

from kedi_actors.errors import ProfileError
from kedi_actors.schemas.answers import unwrap
from kedi_actors.schemas.values import flaws
from kedi_actors.schemas.verdicts import explain

MAX_BYTES = 64 * 1024
MAX_DEPTH = 32
MAX_VALUES = 5_000


@attrs.frozen
class Checked:
    """An answer that fits."""

    task_summary: str
    final_result: Any
    output: Any


class _Rules(Protocol):
    schema: Any
    envelope: dict[str, Any]

    async def check(self, result: str) -> tuple[Any, Any]:
        """Turn JSON text into `(final_result, output)`, or raise `Mismatch` or `Runaway`."""

    def load(self, result: str) -> object: ...

    def dump(self, output: object, written: Any) -> Any:
        """The `final_result` of `output`. `written` is the JSON that it came from."""


@attrs.frozen(eq=False)
class Output:
    """The shape of a result. Runs share one, so what it shows is a copy of what it checks by."""

    _rules: _Rules

    @functools.cached_property
    def schema(self) -> Any:
        """The JSON Schema of `final_result`."""
        return json.loads(json.dumps(self._rules.schema))

    @functools.cached_property
    def envelope(self) -> dict[str, Any]:
        """The schema of the whole answer, to show to the model. `check` doesn't rely on it."""
        return dict(json.loads(json.dumps(self._rules.envelope)))

    async def check(self, answer: str | dict[str, Any]) -> Checked:
        """Validate an envelope, or raise `Mismatch` or `Runaway`. Not always a checkpoint."""
        task_summary, result = unwrap(answer)
        return Checked(task_summary, *await self._rules.check(result))

    def revised(self, checked: Checked, output: object) -> Checked:
        """`checked`, once a validator has made `output` of it."""
        return Checked(checked.task_summary, self._rules.dump(output, checked.final_result), output)

    def load(self, final_result: object) -> object:
        """Rebuild `output` from a stored result. Raises `Mismatch` if the type no longer fits."""
        return self._rules.load(json.dumps(final_result))


def output_for(output_type: object | None, final_schema: object | None) -> Output | None:
    """The `Output` for a type or a JSON Schema, if either is given. Raises `ProfileError`."""
    if output_type is not None and final_schema is not None:
        raise ProfileError("Both output_type and final_schema were given. Pass only one of them.")
    if final_schema is not None:
        return _for_schema(snapshot(final_schema))
    if output_type is None:
        return None
    try:
        hash(output_type)
    except TypeError:
        return _for_type.__wrapped__(output_type, "")
    return _for_type(output_type, repr(output_type))


def snapshot(schema: object) -> str:
    """A schema as JSON text. Raises `ProfileError` unless it is plain JSON within the limits."""
    if not isinstance(schema, dict | bool):
        kind = "class" if isinstance(schema, type) else type(schema).__name__
        raise ProfileError(
            f"final_schema is a {kind}. Pass a JSON Schema as a dict or a bool, "
            "or pass a Python type as output_type."
        )
    if flaw := next(flaws(schema, max_depth=MAX_DEPTH, max_values=MAX_VALUES), None):
        raise ProfileError(
            f"{explain('final_schema', flaw)}. Pass a small schema of plain JSON, "
            "with $ref for parts that repeat or recurse."
        )
    text = json.dumps(schema, ensure_ascii=False, separators=(",", ":"))
    if len(text.encode()) > MAX_BYTES:
        raise ProfileError(f"final_schema is larger than {MAX_BYTES // 1024} KiB. Shorten it.")
    return text


# The imports below wait for first use, as jsonschema and pydantic are slow to load.


@functools.lru_cache(maxsize=128)
def _for_schema(text: str) -> Output:
    from kedi_actors.schemas.schema_rules import SchemaRules

    return Output(SchemaRules(json.loads(text)))


@functools.lru_cache(maxsize=128)
def _for_type(output_type: Hashable, spelling: str) -> Output:
    # `spelling` keeps `A | B` apart from `B | A`, which are equal but validate differently.
    from kedi_actors.schemas.type_rules import TypeRules

    return Output(TypeRules(output_type))
