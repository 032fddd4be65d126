"""What backticks and capture types may hold. Python's parser reads it, and nothing runs it."""

import ast
import functools
import json
import operator
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import attrs

from kedi_actors.lang.names import check_public
from kedi_actors.lang.span import Span
from kedi_actors.policy.graph import suggest

MAX_LENGTH = 2000
MAX_DEPTH = 16

_TYPES: dict[str, Any] = {
    "str": str,
    "int": int,
    "float": float,
    "bool": bool,
    "list": list[Any],
    "dict": dict[str, Any],
}
BUILT_IN = (*_TYPES, "Literal")
_USE_TYPES = (
    "Use str, int, float, bool, list[T], dict[str, T], Literal['a', 'b'], T | None, a ~record "
    "or a type in runtime_globals. A record can hold only the records above it."
)

Types: TypeAlias = Mapping[str, Any]
"""A program's own types, by name."""


@attrs.frozen
class Constant:
    at: Span
    value: object


@attrs.frozen
class Variable:
    at: Span
    name: str


@attrs.frozen
class Lookup:
    """`of.key` or `of[key]`. They mean the same, as both only ever reach data."""

    at: Span
    of: "Expression"
    key: "Expression"


Expression: TypeAlias = Constant | Variable | Lookup


def read_expression(span: Span) -> Expression:
    remedy = "Backticks hold names, attributes, indexes and literals only, as in `a.items[0]`."

    def convert(node: ast.expr) -> Expression:
        at = _where(span, node.col_offset)
        match node:
            case ast.Name(id=name):
                check_public(name, at)
                return Variable(at, name)
            case ast.Attribute(value=of, attr=name, end_col_offset=int(end)):
                at = span.cut(max(at.start, _where(span, end).start - len(name)))
                check_public(name, at)
                return Lookup(at, convert(of), Constant(at, name))
            case ast.Subscript(value=of, slice=key):
                return Lookup(_where(span, key.col_offset), convert(of), convert(key))
        try:
            return Constant(at, json.loads(json.dumps(ast.literal_eval(node), allow_nan=False)))
        except (ValueError, TypeError, OverflowError):
            what = "call a function" if isinstance(node, ast.Call) else "run Python code"
            raise at.error(f"A program can't {what}.", remedy) from None

    return convert(_parse(span, remedy))


def read_type(span: Span, types: Types) -> Any:
    if len(span.text) > 1 and span.text[0] == span.text[-1] == "`":
        span = span.cut(span.start + 1, span.end - 1)
    if not span.text:
        raise span.error("The type is missing.", _USE_TYPES)

    def convert(node: ast.expr) -> Any:
        at = _where(span, node.col_offset)
        match node:
            case ast.Name(id=name) if name in _TYPES:
                return _TYPES[name]
            case ast.Name(id=name) if name in types:
                return types[name]
            case ast.Name(id=name) | ast.Subscript(value=ast.Name(id=name)) if (
                name not in BUILT_IN and name not in types
            ):
                close = suggest(name, [*BUILT_IN, *types])
                raise at.error(
                    f"{name!r} is not a type that can be used here.",
                    f"{close} {_USE_TYPES}" if close.endswith("?") else _USE_TYPES,
                )
            case ast.BinOp(op=ast.BitOr(), left=left, right=right):
                return functools.reduce(operator.or_, map(member, (left, right)))
            case ast.Subscript(value=ast.Name(id="list"), slice=item):
                return list[convert(item)]  # type: ignore[misc]
            case ast.Subscript(
                value=ast.Name(id="dict"), slice=ast.Tuple(elts=[ast.Name(id="str"), item])
            ):
                return dict[str, convert(item)]  # type: ignore[misc]
            case ast.Subscript(value=ast.Name(id="Literal"), slice=inner):
                choices = inner.elts if isinstance(inner, ast.Tuple) else [inner]
                if choices:
                    return Literal[tuple(map(choice, choices))]
        raise at.error("This type isn't supported.", _USE_TYPES)

    def member(node: ast.expr) -> Any:
        is_none = isinstance(node, ast.Constant) and node.value is None
        return type(None) if is_none else convert(node)

    def choice(node: ast.expr) -> object:
        match node:
            case ast.Constant(value=str() | int() | None as value):
                return value
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(value))):
                return -value
        raise _where(span, node.col_offset).error(
            "A Literal lists text in quotes or whole numbers.", "Write it as Literal['a', 'b']."
        )

    return convert(_parse(span, _USE_TYPES))


def _parse(span: Span, remedy: str) -> ast.expr:
    too_much = (
        f"This is longer than {MAX_LENGTH:,} characters or more than {MAX_DEPTH} levels deep.",
        "Simplify it.",
    )
    if len(span.text) > MAX_LENGTH:
        raise span.error(*too_much)
    try:
        tree = ast.parse(span.text, mode="eval").body
    except SyntaxError as error:
        at = span.cut(min(span.start + max((error.offset or 1) - 1, 0), span.end))
        raise at.error(f"This can't be read: {error.msg}.", remedy) from None
    except (RecursionError, MemoryError):
        raise span.error(*too_much) from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH + 1):
        level = [n for up in level for n in ast.iter_child_nodes(up) if isinstance(n, ast.expr)]
    if level:
        raise span.error(*too_much)
    return tree


def _where(span: Span, offset: int) -> Span:
    """Python's parser counts columns in bytes."""
    return span.cut(span.start + len(span.text.encode()[:offset].decode()))
