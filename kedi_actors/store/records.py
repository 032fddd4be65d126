"""Version 1 of the state file. A change to these classes is a new version with a migration."""

import json
import math
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias, get_origin

import attrs
import cattrs
from cattrs.cols import list_structure_factory

from kedi_actors import errors

FORMAT = "kedi-actors-state"
VERSION = 1

Status: TypeAlias = Literal["pending", "running", "completed", "failed", "cancelled", "timed_out"]


@attrs.frozen
class UsageRecord:
    requests: int
    tool_calls: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None


@attrs.frozen
class ResultRecord:
    task_summary: str
    final_result: Any
    structured: bool


@attrs.frozen
class ErrorRecord:
    type: str
    message: str


@attrs.frozen
class RunRecord:
    run_id: str
    status: Status
    revision: int
    usage: UsageRecord
    result: ResultRecord | None
    error: ErrorRecord | None

    @property
    def in_flight(self) -> bool:
        return self.status in ("pending", "running")

    def __attrs_post_init__(self) -> None:
        completed = self.status == "completed"
        if (bool(self.result), bool(self.error)) != (completed, not (completed or self.in_flight)):
            raise ValueError(f"its result and error don't fit the status {self.status!r}")


@attrs.frozen
class TurnRecord:
    run_id: str
    task: str
    result: str


@attrs.frozen
class ResumeRecord:
    """An adapter's own state. Only an adapter with the same `format` reads it."""

    format: str
    state: Any


@attrs.frozen
class ConversationRecord:
    id: str
    subagent: str
    parent: str | None
    owner: str | None
    runs: tuple[RunRecord, ...]
    turns: tuple[TurnRecord, ...]
    resume: ResumeRecord | None


@attrs.frozen
class _Document:
    format: str
    version: int
    conversations: tuple[ConversationRecord, ...]


def _exactly(value: object, kind: type) -> object:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, not {type(value).__name__}")
    return value


def _amount(value: object, kind: type) -> object:
    return value if type(value) is int else _exactly(value, kind)


def _is_array(kind: Any) -> bool:
    return get_origin(kind) is tuple


def _array(kind: Any) -> Any:
    """cattrs would take anything that it can iterate, and so read `{}` as no records."""
    structure = list_structure_factory(kind, _converter)
    return lambda value, _: tuple(structure(_exactly(value, list), kind))


_converter = cattrs.Converter(forbid_extra_keys=True)
for _kind in (str, int, bool):
    _converter.register_structure_hook(_kind, _exactly)
_converter.register_structure_hook(float, _amount)
_converter.register_structure_hook_factory(_is_array, _array)
# What is typed `Any` is JSON already, and if it isn't, `json.dumps` must get to say so.
_converter.register_unstructure_hook_func(lambda kind: kind is Any, lambda value: value)


def encode(conversation: ConversationRecord) -> bytes:
    """One line of the file. Raises if its result or resume state isn't JSON."""
    return json.dumps(_converter.unstructure(conversation), allow_nan=False).encode()


def copy_of(result: ResultRecord) -> ResultRecord:
    """Callers may change the JSON that they hold, so a stored record shares none of it."""
    return attrs.evolve(result, final_result=json.loads(json.dumps(result.final_result)))


def document(lines: Iterable[bytes]) -> bytes:
    header = f'{{"format": "{FORMAT}", "version": {VERSION}, "conversations": [\n'
    return header.encode() + b",\n".join(lines) + b"\n]}\n"


def decode(content: bytes, name: str) -> tuple[ConversationRecord, ...]:
    """The conversations in a whole file, least recently changed first. Raises `StateError`."""
    remedy = "It was left as it is. Restore it, or move it away to start afresh."
    try:
        data = json.loads(content, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError) as error:
        raise errors.StateError(f"{name} is not valid JSON: {error}. {remedy}") from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise errors.StateError(f"{name} is not a kedi-actors state file. Choose another path.")
    if type(version := data.get("version")) is not int or version != VERSION:
        raise errors.StateError(
            f"{name} has format version {version!r}, and this release reads version {VERSION}. "
            "Open it with the release that wrote it, or a later one."
        )
    try:
        conversations = _converter.structure(data, _Document).conversations
    except cattrs.BaseValidationError as error:
        problem = cattrs.transform_error(error, format_exception=_explain)[0]
        raise errors.StateError(f"{name} has a malformed record: {problem}. {remedy}") from None
    for ids in (
        [conversation.id for conversation in conversations],
        [run.run_id for conversation in conversations for run in conversation.runs],
    ):
        if len(set(ids)) < len(ids):
            raise errors.StateError(f"{name} has two records with the same id. {remedy}")
    return conversations


def _finite(written: str) -> float:
    if not math.isfinite(number := float(written)):
        raise ValueError(f"{written[:32]} is not a finite number")
    return number


def _explain(error: BaseException, kind: type | None) -> str:
    return "a required field is missing" if isinstance(error, KeyError) else str(error)
