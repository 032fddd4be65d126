"""The steps that a program takes, in the order written."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

import attrs

from kedi_actors.lang.names import Name
from kedi_actors.lang.span import Span
from kedi_actors.lang.templates import Template
from kedi_actors.schemas import Output


@attrs.frozen
class Assign:
    """`[name] = text`"""

    at: Span
    name: Name
    text: Template


@attrs.frozen
class Ask:
    """`>> template`, or with a name, `[name] << prompt`"""

    at: Span
    name: Name | None
    text: Template
    output: Output | None


@attrs.frozen
class Start:
    """`> task [task]: profile:`"""

    at: Span
    task: Name
    profile: Span
    text: Template
    output: Output | None


@attrs.frozen
class Send:
    """`> send: task:` or `> interrupt: task:`"""

    at: Span
    task: Name
    text: Template
    interrupt: bool


@attrs.frozen
class Await:
    """`> await [name]: task`"""

    at: Span
    name: Name | None
    task: Name


@attrs.frozen
class Show:
    """`> show: text`"""

    at: Span
    text: Template


@attrs.frozen
class Return:
    """`= value`"""

    at: Span
    text: Template


@attrs.frozen
class Group:
    """`> task_group:`"""

    at: Span
    branches: list[list["Step"]]
    """Each is an `Await`, and then the steps of its `> process:` block."""


Step: TypeAlias = Assign | Ask | Start | Send | Await | Show | Return | Group


def walk(steps: Iterable[Step]) -> Iterator[Step]:
    """These steps and all those inside them, in the order written."""
    for step in steps:
        yield step
        for branch in step.branches if isinstance(step, Group) else ():
            yield from walk(branch)
