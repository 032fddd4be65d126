"""The API page, checked against the code."""

import inspect
import re
from pathlib import Path

import kedi_actors
import kedi_actors.testing
import kedi_adapters
from kedi_actors.adapter import Adapter

PAGE = (Path(__file__).parent.parent / "docs/api.md").read_text(encoding="utf-8")
PUBLIC = {
    name: getattr(package, name)
    for package in (kedi_actors, kedi_actors.testing, kedi_adapters)
    for name in package.__all__
}
# Only the runtime makes these, so the page gives their members and no constructor.
RECEIVED = re.compile(
    r"Agent\w*Event|ApprovalRequest|ApprovalDecision|DeferredApproval|Message|Program|Receipt"
    r"|Request|Session|Subagent(Result|Scope|Task)|TextDelta"
)
INTERNAL = {"LazyAdapter.resolve", "Receipt.not_authorized", "Request.of", "Transcript.summary"}


def signature(name, function):
    """As the page writes it: with no types, and `...` for a default that means "left out"."""
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "unknown")
    ]
    written = re.sub(r"<object .*?>", "...", str(inspect.Signature(parameters))).replace("'", '"')
    return f"{'await ' * inspect.iscoroutinefunction(function)}{name}{written}"


def members(name, value):
    """An adapter's own members are for the runtime, and have a page of their own."""
    if not inspect.isclass(value) or issubclass(value, Adapter | Exception):
        return {}
    return {
        member: getattr(value, member)
        for member in vars(value)
        if not member.startswith("_") and f"{name}.{member}" not in INTERNAL
    }


def signatures():
    yield signature("Adapter.invoke", Adapter.invoke)
    yield signature("Adapter.produce", Adapter.produce)
    yield signature("ScriptedModel.received", kedi_actors.testing.ScriptedModel.received)
    for name, value in PUBLIC.items():
        if inspect.isclass(value) and issubclass(value, Exception):
            continue
        yield name if RECEIVED.fullmatch(name) else signature(name, value)
        for member, function in members(name, value).items():
            if inspect.isroutine(function):
                yield signature(f"{name}.{member}", function)


def entries():
    """Each item of a list begins with a signature, and may run over several lines."""
    items = re.findall(r"^- `([^`]+)`(.*(?:\n  .*)*)", PAGE, re.MULTILINE)
    return {" ".join(head.split()): text for head, text in items}


def test_the_page_gives_exactly_the_signatures_of_the_code():
    assert set(entries()) == set(signatures())


def test_the_page_names_every_public_attribute():
    missing = [
        f"{name}.{member}"
        for head, text in entries().items()
        for name in [head.partition("(")[0]]
        for member, value in members(name, PUBLIC.get(name)).items()
        if not inspect.isroutine(value) and f"`{member}`" not in text and member not in head
    ]

    assert missing == []


def test_the_page_names_every_error():
    errors = {
        name
        for name, value in PUBLIC.items()
        if inspect.isclass(value) and issubclass(value, Exception)
    }

    assert set(re.findall(r"^\| `(\w+)` \|", PAGE, re.MULTILINE)) == errors
