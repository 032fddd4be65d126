"""Make up a JSON value that fits a schema, for the `offline` model.

Values are built, never validated, so no schema can make this slow. The price is that `not`, `if`
and the exclusiveness of `oneOf` are ignored.
"""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any, TypeAlias

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from kedi_actors.schemas import QUOTED
from kedi_actors.testing.patterns import spell

_Parts: TypeAlias = list[dict[str, Any]]
"""Schemas that all apply to one value, with their refs and unions already followed."""

_FUEL = 50_000  # Each step costs one, as do each ten characters.
_MAX_PATH = 64
_TYPES = {
    str: "string",
    float: "number",
    int: "integer",
    bool: "boolean",
    dict: "object",
    list: "array",
    type(None): "null",
}
# An optional property could break one of these, so they get as few as possible.
_UNREAD = ("not", "if", "dependentRequired", "dependentSchemas", "unevaluatedProperties")
_HINTS = {
    "object": {"properties", "required", "additionalProperties", "minProperties"},
    "array": {"items", "prefixItems", "contains", "minItems"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
}
_FORMATS = {
    "date": "{year}-01-01",
    "date-time": "{year}-01-01T00:00:00Z",
    "time": "00:00:{n:02}Z",
    "duration": "P{n}D",
    "email": "user{n}@example.com",
    "name-email": "User <user{n}@example.com>",
    "hostname": "host{n}.example.com",
    "uri": "https://example.com/{n}",
    "uuid": "00000000-0000-4000-8000-{n:012}",
    **{f"uuid{v}": f"00000000-0000-{v}000-8000-{{n:012}}" for v in range(1, 9)},
    **dict.fromkeys(("ipv4", "ipvanyaddress"), "192.0.2.{n}"),
    **dict.fromkeys(("ipv4network", "ipv4interface", "ipvanynetwork"), "192.0.2.{n}/32"),
    "ipv6": "2001:db8::{n}",
    **dict.fromkeys(("ipv6network", "ipv6interface"), "2001:db8::{n}/128"),
}


def fill(schema: Any, text: str) -> Any:
    """A value for `schema` whose free strings are `text`, or a best try. Never raises."""
    for lenient in (False, True):
        with suppress(Exception):
            return _Filler(text, lenient).document(schema)
    return None


class _Stuck(Exception):
    """No value fits here, so the caller should try another branch or leave it out."""


class _Filler:
    """In each method, `n` asks for the nth distinct value, and `path` holds the enclosing refs."""

    def __init__(self, text: str, lenient: bool) -> None:
        self._text = text
        self._lenient = lenient
        self._fuel = _FUEL
        self._resolver = Registry[Any]().resolver()

    def document(self, schema: Any) -> Any:
        outer, root = self._resolver, DRAFT202012.create_resource(schema)
        registry = Registry[Any]().with_resource(root.id() or "", root)
        with suppress(AttributeError, TypeError):  # Older drafts have shapes that trip the crawl.
            registry = registry.crawl()
        self._resolver = registry.resolver(root.id() or "")
        try:
            return self._value([schema], 0, ())
        finally:
            self._resolver = outer

    def _spend(self, fuel: int) -> None:
        if fuel > self._fuel:
            raise _Stuck
        self._fuel -= fuel

    @property
    def _generous(self) -> bool:
        # Optional parts stop early, to leave fuel for the required ones.
        return self._fuel > _FUEL * 0.8

    def _value(self, schemas: list[Any], n: int, path: tuple[str, ...]) -> Any:
        if len(path) <= _MAX_PATH:
            for parts, refs in self._branches(schemas, path):
                with suppress(_Stuck):
                    return self._build(parts, n, (*path, *refs, "/"))
        if self._lenient:
            return None
        raise _Stuck

    def _branches(
        self, schemas: list[Any], path: tuple[str, ...]
    ) -> Iterator[tuple[_Parts, list[str]]]:
        """Each way through the unions that doesn't re-enter a ref on `path`."""
        stack: list[tuple[list[Any], _Parts, list[str]]] = [(schemas, [], [])]
        while stack and self._fuel > 0:
            todo, parts, refs = stack.pop()
            self._fuel -= 1 + (len(todo) + len(parts)) // 20
            if not todo:
                yield parts, refs
                continue
            node, *rest = todo
            match node:
                case False:
                    pass
                case {"$ref": str(ref), **others} | {"$dynamicRef": str(ref), **others}:
                    if ref not in path:
                        target = [] if ref in refs else [self._lookup(ref)]
                        stack.append(([*target, others, *rest], parts, [*refs, ref]))
                case {"allOf": list(members), **others}:
                    stack.append(([others, *members, *rest], parts, refs))
                case {"anyOf": list(members), **others} | {"oneOf": list(members), **others}:
                    last_first = sorted(members, key=lambda each: each == {"type": "null"})[::-1]
                    self._fuel -= len(members) * (1 + len(rest) // 20)
                    stack += [([others, each, *rest], parts, refs) for each in last_first]
                case _:
                    stack.append((rest, [*parts, node] if isinstance(node, dict) else parts, refs))

    def _lookup(self, ref: str) -> Any:
        try:
            return self._resolver.lookup(ref).contents
        except Unresolvable:
            return {}

    def _build(self, parts: _Parts, n: int, path: tuple[str, ...]) -> Any:
        self._spend(sum(map(len, parts)))
        for description in _all(parts, "description"):
            if description.startswith(QUOTED):
                self._spend(len(description) // 10)
                with suppress(ValueError):
                    return self.document(json.loads(description.removeprefix(QUOTED)))
        if listed := [[const] for const in _all(parts, "const")] + _all(parts, "enum"):
            self._spend(len(str(listed)) // 100)
            common = [each for each in listed[0] if all(each in other for other in listed[1:])]
            return self._pick([each for each in common if _has_type(each, parts)], n)
        for kind in _kinds(parts):
            with suppress(_Stuck):
                match kind:
                    case "object":
                        return self._object(parts, n, path)
                    case "array":
                        return self._array(parts, n, path)
                    case "string":
                        return self._string(parts, n)
                    case "number" | "integer":
                        return _number(parts, n, whole=kind == "integer")
                    case _:
                        return self._pick([True, False] if kind == "boolean" else [None], n)
        raise _Stuck

    def _pick(self, choices: list[Any], n: int) -> Any:
        if not choices:
            raise _Stuck
        choices.sort(key=lambda choice: choice is None)
        text = json.dumps(choices[n % len(choices)])
        self._spend(len(text) // 10)
        return json.loads(text)

    def _object(self, parts: _Parts, n: int, path: tuple[str, ...]) -> dict[str, Any]:
        def member(name: str) -> Any:
            self._spend(len(name) // 10 + len(parts))
            schemas = [
                part.get("properties", {}).get(name, part.get("additionalProperties", True))
                for part in parts
            ]
            return self._value(schemas, n, path)

        required = [name for names in _all(parts, "required") for name in names]
        result = {name: member(name) for name in dict.fromkeys(required)}
        fewest = max(_all(parts, "minProperties"), default=0)
        most = min(_all(parts, "maxProperties"), default=math.inf)
        if any(_all(parts, keyword) for keyword in _UNREAD):
            most = fewest
        for name in (name for names in _all(parts, "properties") for name in names):
            if name not in result and len(result) < most and self._generous:
                with suppress(_Stuck):
                    result[name] = member(name)
        for index in range(int(fewest) - len(result)):
            name = self._value([{"type": "string"}, *_all(parts, "propertyNames")], index, path)
            result[str(name)] = member(str(name))
        return result

    def _array(self, parts: _Parts, n: int, path: tuple[str, ...]) -> list[Any]:
        contained = max(_all(parts, "minContains"), default=1) if _all(parts, "contains") else 0
        fewest = max([contained, *_all(parts, "minItems")])
        wanted = max(fewest, 1, *(len(_item_schemas(part)[0]) for part in parts))
        unique = any(_all(parts, "uniqueItems"))
        result: list[Any] = []
        for index in range(int(min([wanted, *_all(parts, "maxItems")]))):
            if index >= fewest and not self._generous:
                break
            schemas = [
                prefix[index] if index < len(prefix) else rest
                for prefix, rest in map(_item_schemas, parts)
            ]
            schemas += _all(parts, "contains") if index < contained else []
            try:
                self._spend(len(parts))
                result.append(self._value(schemas, n + index if unique else n, path))
            except _Stuck:
                if index < fewest:
                    raise
                break
        return result

    def _string(self, parts: _Parts, n: int) -> str:
        shortest = int(max(_all(parts, "minLength"), default=0))
        longest = int(min([_FUEL, *_all(parts, "maxLength")]))
        if shortest > longest:
            raise _Stuck
        formats = [_FORMATS[name] for name in _all(parts, "format") if name in _FORMATS]
        patterns = _all(parts, "pattern")
        # A constrained string is best taken from the schema's author.
        samples = [each for listed in _all(parts, "examples") for each in listed]
        samples = [each for each in samples + _all(parts, "default") if isinstance(each, str)]
        if (patterns or _all(parts, "format")) and n < len(samples):
            text = samples[n]
        elif formats:
            text = formats[0].format(n=n + 1, year=2000 + n)
        elif patterns:
            self._spend(len(patterns[0]))
            spelled = spell(patterns[0], shortest, n, self._spend)
            text = self._text if spelled is None else spelled
        else:
            suffix = str(n) if n else ""
            text = (self._text[: max(longest - len(suffix), 0)] + suffix).ljust(shortest, ".")
        self._spend(len(text) // 10)
        return str(text)[:longest]


def _all(parts: _Parts, keyword: str) -> list[Any]:
    return [part[keyword] for part in parts if keyword in part]


def _kinds(parts: _Parts) -> list[str]:
    """The types that every part allows: first those that a keyword hints at, and null last."""
    kinds = ["string", "number", "integer", "boolean", "object", "array", "null"]
    for declared in _all(parts, "type"):
        allowed = {declared} if isinstance(declared, str) else set(declared)
        kinds = [k for k in kinds if k in allowed or (k == "integer" and "number" in allowed)]
    keywords = {keyword for part in parts for keyword in part}
    return sorted(kinds, key=lambda kind: keywords.isdisjoint(_HINTS.get(kind, ())))


def _has_type(value: object, parts: _Parts) -> bool:
    whole = isinstance(value, float) and value.is_integer()
    return ("integer" if whole else _TYPES.get(type(value))) in _kinds(parts)


def _item_schemas(part: dict[str, Any]) -> tuple[list[Any], Any]:
    """The schemas of the leading items, and of the rest, in either draft's spelling."""
    if isinstance(part.get("items"), list):
        return part["items"], part.get("additionalItems", True)
    return part.get("prefixItems", []), part.get("items", True)


def _number(parts: _Parts, n: int, *, whole: bool) -> float:
    def exact(keyword: str) -> list[Fraction]:
        return [Fraction(str(each)) for each in _all(parts, keyword) if not isinstance(each, bool)]

    excluded = exact("exclusiveMinimum") + exact("exclusiveMaximum")
    low = max(exact("minimum") + exact("exclusiveMinimum"), default=None)
    high = min(exact("maximum") + exact("exclusiveMaximum"), default=None)
    if factors := exact("multipleOf") + [Fraction(1)] * whole:
        numerators, denominators = zip(*(each.as_integer_ratio() for each in factors), strict=True)
        step = Fraction(math.lcm(*numerators), math.gcd(*denominators))
    elif low is not None and high is not None and high - low < n + 2:
        step = (high - low) / (n + 2) or abs(low) or Fraction(1)
    else:
        step = Fraction(1)

    # Count in steps, up from the allowed multiple that is nearest to one, and then down from it.
    first = -math.inf if low is None else low // step + (low % step != 0 or low in excluded)
    last = math.inf if high is None else high // step - (high % step == 0 and high in excluded)
    if first > last:
        raise _Stuck
    start = min(max(first, 1), last)
    value = step * int(start + n if start + n <= last else max(last - n, first))
    return int(value) if value.denominator == 1 else float(value)
