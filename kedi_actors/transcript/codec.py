"""Entries as JSON, read strictly: a wrong type or an unknown field is an error that names it.

Each entry, and each part of a reply, is an object with its fields and a "kind". A field that has
its default is left out, and bytes are in base64.
"""

import base64
import json
import math
from collections.abc import Iterable
from typing import Any, TypeVar, get_origin

import attrs
import cattrs
from cattrs.cols import list_structure_factory
from cattrs.gen import make_dict_unstructure_fn, override

from kedi_actors.transcript.entries import (
    Compaction,
    Entry,
    Input,
    Notice,
    Opaque,
    Part,
    Reply,
    Text,
    ToolCall,
    ToolResult,
)

T = TypeVar("T")

FORMAT = "kedi-actors-transcript"
VERSION = 1

_KINDS: dict[Any, dict[str, type]] = {
    Part: {"text": Text, "call": ToolCall, "opaque": Opaque},
    Entry: {
        "input": Input,
        "notice": Notice,
        "reply": Reply,
        "result": ToolResult,
        "compaction": Compaction,
    },
}


@attrs.frozen
class _Document:
    format: str
    version: int
    entries: tuple[Entry, ...]


def document(entries: Iterable[Entry]) -> Any:
    return unstructure(_Document(FORMAT, VERSION, tuple(entries)))


def read_document(content: str | bytes) -> tuple[Entry, ...]:
    try:
        data = parse(content)
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise ValueError("it wasn't written by Transcript.to_json()")
        if data.get("version") != VERSION:
            raise ValueError(f"it has version {data.get('version')!r}, which needs a later release")
        return structure(data, _Document).entries
    except (ValueError, TypeError) as error:
        raise ValueError(f"This transcript can't be read: {error}.") from None


def parse(content: str | bytes) -> Any:
    """JSON with no NaN or infinity in it. Raises `ValueError`."""
    try:
        return json.loads(content, parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def unstructure(value: object) -> Any:
    """Any attrs value that is made of entries, tuples and JSON."""
    return _converter.unstructure(value)


def structure(data: object, kind: type[T]) -> T:
    """The reverse. Raises `ValueError`."""
    try:
        return _converter.structure(data, kind)
    except cattrs.BaseValidationError as error:
        raise ValueError(cattrs.transform_error(error, format_exception=_explain)[0]) from None


def _finite(written: str) -> float:
    if not math.isfinite(number := float(written)):
        raise ValueError(f"{written[:32]} is not a finite number")
    return number


def _explain(error: BaseException, kind: type | None) -> str:
    return "a required field is missing" if isinstance(error, KeyError) else str(error)


def _exactly(value: object, kind: type) -> Any:
    if type(value) is not kind and (type(value), kind) != (int, float):
        raise TypeError(f"expected {kind.__name__}, not {type(value).__name__}")
    return value


def _is_array(kind: Any) -> bool:
    return get_origin(kind) is tuple


def _array(kind: Any) -> Any:
    """cattrs would take anything that it can iterate, and so read `{}` as no entries."""
    read = list_structure_factory(kind, _converter)
    return lambda value, _: tuple(read(_exactly(value, list), kind))


def _tag(union: Any, kinds: dict[str, type]) -> None:
    def read(value: object, _: object) -> object:
        fields = dict(_exactly(value, dict))
        if (kind := kinds.get(str(fields.pop("kind", None)))) is None:
            raise ValueError(f"its kind must be one of {', '.join(kinds)}")
        return _converter.structure(fields, kind)

    writers = {kind: (tag, _writer(kind)) for tag, kind in kinds.items()}

    def write(value: object) -> object:
        tag, fields = writers[type(value)]
        return {"kind": tag, **fields(value)}

    _converter.register_structure_hook(union, read)
    _converter.register_unstructure_hook(union, write)


def _writer(kind: type) -> Any:
    # An id has a default too, but a new one each time.
    always: Any = {"id": override(omit_if_default=False)}
    return make_dict_unstructure_fn(kind, _converter, _cattrs_omit_if_default=True, **always)


_converter = cattrs.Converter(forbid_extra_keys=True, use_alias=True)
for _kind in (str, int, float, bool):
    _converter.register_structure_hook(_kind, _exactly)
_converter.register_structure_hook(bytes, lambda text, _: base64.b64decode(text, validate=True))
_converter.register_unstructure_hook(bytes, lambda data: base64.b64encode(data).decode())
_converter.register_structure_hook_factory(_is_array, _array)
# What is typed `Any` is JSON already, and if it isn't, `json.dumps` must get to say so.
_converter.register_unstructure_hook_func(lambda kind: kind is Any, lambda value: value)
for _union, _kinds in _KINDS.items():
    _tag(_union, _kinds)
