"""The capability table, from what the installed adapters declare."""

import pkgutil

import attrs
from rich.table import Table
from rich.text import Text

from kedi_actors.cli import escapes
from kedi_actors.errors import describe
from kedi_actors.loop.values import Capabilities
from kedi_actors.runtime import backends


def declarations() -> tuple[dict[str, Capabilities], list[str]]:
    """Each adapter's capabilities by name, and a message for each that can't be loaded."""
    declared, problems = {}, []
    for name in sorted(backends.installed()):
        try:
            declared[name] = backends.find(name).capabilities
        except Exception as error:  # Another package's entry point may raise anything.
            problems.append(f"The adapter {name!r} can't be loaded: {describe(error)}")
    for name, kind in backends.BY_INSTANCE.items():
        declared.setdefault(name, pkgutil.resolve_name(f"kedi_adapters:{kind}").capabilities)
    return declared, problems


def rows(declared: dict[str, Capabilities]) -> list[list[str]]:
    """The table as plain cells, headings first, for a terminal or for a page of the docs."""
    return [["capability", *declared]] + [
        [
            field.name.removeprefix("supports_").replace("_", " "),
            *("yes" if getattr(can, field.name) else "no" for can in declared.values()),
        ]
        for field in attrs.fields(Capabilities)
    ]


def draw(declared: dict[str, Capabilities]) -> Table:
    headings, *body = rows(declared)
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(Text(escapes.line(heading)), overflow="fold")
    for row in body:
        table.add_row(*row)
    return table
