"""From lines to declarations and steps. Names mean nothing yet; that is the checker's job."""

import re
from collections.abc import Mapping

import attrs

from kedi_actors.lang.blocks import BINDING, DIRECTIVE, Block, split, word
from kedi_actors.lang.captures import output_of
from kedi_actors.lang.directives import SETTINGS, Directive, Entry, add_entry
from kedi_actors.lang.expressions import Types
from kedi_actors.lang.names import read_name
from kedi_actors.lang.records import read_types
from kedi_actors.lang.source import read_lines
from kedi_actors.lang.span import Span
from kedi_actors.lang.steps import Ask, Assign, Await, Group, Return, Send, Show, Start, Step, walk
from kedi_actors.lang.templates import Template, read_template, read_value
from kedi_actors.policy.graph import suggest

MAX_STATEMENTS = 1000
MAX_GROUP_DEPTH = 16

_USAGE = {
    "profile": "> profile: name:",
    "task": "> task [job]: profile:",
    "send": "> send: job:",
    "interrupt": "> interrupt: job:",
    "await": "> await [result]: job",
    "show": "> show: text",
    "task_group": "> task_group:",
    "process": "> process:",
}
_TOP_LEVEL_SETTINGS = ("budget", "effort", "model", "use")
_TOO_MANY = f"There are more than {MAX_STATEMENTS:,} statements here.", "Split the program."
_PROCESS = re.compile(r">\s*process\b")
_STRAY_PROCESS = (
    "This '> process:' belongs to no '> await'.",
    "Inside a '> task_group:', put it straight after its '> await', at the same indent.",
)
_IN_PYTHON = "Do that in Python, and pass in a tool or a variable."
_UNSUPPORTED = [
    (re.compile(pattern), what, remedy)
    for pattern, what, remedy in (
        (r"@(?:test|eval)\b", "Test and eval blocks", _IN_PYTHON),
        (r"@", "Procedures", "Write the steps in place, or move them to a tool."),
        (r">\s*(?:import|export|package)\b", "Modules", "Keep the program in one file."),
        (r"`", "Python blocks", _IN_PYTHON),
        (r"~", "Record types inside a block", "Define it at the top level."),
        (
            r">\s*skills\s*:\s*(?i:enabled|disabled|true|false)$",
            "Switches for skills",
            "In a profile, name the folder that holds them, as in '> skills: ./skills'. "
            "For no skills, leave the line out.",
        ),
        (r">\s*(?:if|elif|else|loop|for|while|map)\b", "Conditions and loops", _IN_PYTHON),
        (r">\s*(?:auto|optimize)\b", "Generated and optimized procedures", _IN_PYTHON),
    )
]


@attrs.frozen
class Declaration:
    """A `> profile:` block."""

    at: Span
    name: str
    description: str
    entries: list[Entry]


@attrs.frozen
class Script:
    """A whole file."""

    profiles: list[Declaration] = attrs.Factory(list)
    entries: list[Entry] = attrs.Factory(list)
    """The settings at the top level."""
    steps: list[Step] = attrs.Factory(list)


def parse(source: str, file: str, host: Mapping[str, object]) -> Script:
    """`host` holds the Python types that the file may name."""
    script, blocks = Script(), _limited(split(read_lines(source, file)))
    types = read_types([block for block in blocks if block.span.text.startswith("~")], host)
    for block in (block for block in blocks if not block.span.text.startswith("~")):
        directive = _directive(block, types)
        if directive is None:
            script.steps.append(_statement(block, types))
        elif directive.keyword == "profile":
            script.profiles.append(_profile(directive))
        elif directive.keyword in _USAGE:
            script.steps.append(_step(directive, 0))
        elif directive.keyword in _TOP_LEVEL_SETTINGS:
            add_entry(script.entries, directive)
        else:
            raise block.span.error(
                f"'> {directive.keyword}:' belongs to a profile.",
                "Indent it under a '> profile: name:' line.",
            )
    for step in list(walk(script.steps))[MAX_STATEMENTS:]:
        raise step.at.error(*_TOO_MANY)
    return script


def _limited(blocks: list[Block]) -> list[Block]:
    if len(blocks) > MAX_STATEMENTS:
        raise blocks[MAX_STATEMENTS].span.error(*_TOO_MANY)
    return blocks


def _directive(block: Block, types: Types) -> Directive | None:
    span = block.span
    for pattern, what, remedy in _UNSUPPORTED:
        if span.match(pattern):
            raise span.error(f"{what} aren't supported.", remedy)
    found = span.match(DIRECTIVE)
    if not found:
        return None
    keyword, target = found[1], None if found[2] is None else span.cut(*found.span(2))
    if keyword not in SETTINGS and keyword not in _USAGE:
        raise span.cut(found.start(1)).error(
            f"There is no directive {keyword!r}.", suggest(keyword.lower(), [*SETTINGS, *_USAGE])
        )
    usage = f"Write: {_USAGE.get(keyword, f'> {keyword}: value')}"
    if target and keyword not in ("task", "await"):
        raise target.error(f"'> {keyword}' takes no name in brackets.", usage)
    if not found[3]:
        raise span.cut(found.end()).error("A colon is missing here.", usage)
    return Directive(keyword, target, span.cut(found.end()), block, types)


def _profile(directive: Directive) -> Declaration:
    name, block = word(directive.value, _USAGE["profile"]), directive.block
    entries: list[Entry] = []
    for inner in _limited(split(block.body)):
        setting = _directive(inner, directive.types)
        if setting is None or setting.keyword not in SETTINGS:
            raise inner.span.error(
                "A profile holds only its settings and a ### description.",
                "Put steps at the top level, and instructions after '> system:'.",
            )
        if setting.keyword == "budget":
            raise inner.span.error(
                "'> budget:' covers the whole program, not one profile.",
                "Move it to the top level.",
            )
        add_entry(entries, setting)
    docstrings = (line.docstring for line in (block.head, *block.body) if line.docstring)
    description = next((d.text for d in docstrings if d.indent > block.span.indent), "")
    return Declaration(name, name.text, description, entries)


def _statement(block: Block, types: Types) -> Step:
    span = block.span
    if span.text.startswith(">>"):
        text = _prompt(span.cut(span.start + 2), block, types)
        return Ask(span, None, text, output_of(text))
    if span.text.startswith("="):
        text = read_value(span.cut(span.start + 1), block.body, types, "The program's value")
        if not text.parts:
            raise text.at.error("The value is missing.", "Write: = <name>")
        return Return(span, text)
    if found := span.match(BINDING):
        target, value = span.cut(*found.span(1)), span.cut(found.end())
        if ":" in target.text:
            raise target.error(
                "Typed assignments aren't supported.",
                "Drop the type. For a typed answer, put the capture in a >> template.",
            )
        name = read_name(target)
        if found[2] == "=":
            return Assign(span, name, read_value(value, block.body, types, "An assignment"))
        return Ask(span, name, _prompt(value, block, types).without_captures("A << prompt"), None)
    raise span.error(
        "This line isn't a statement.",
        "Start it with '>>' for a prompt, '> directive:', '[name] =', '[name] <<', '=' or '#'. "
        "To continue the text above, indent it.",
    )


def _step(directive: Directive, depth: int) -> Step:
    """`depth` is the number of task groups around it."""
    keyword, block, target = directive.keyword, directive.block, directive.target
    if keyword == "task_group":
        return _group(directive, depth + 1)
    if keyword == "process":
        raise block.span.error(*_STRAY_PROCESS)
    if keyword == "show":
        return Show(
            block.span, read_value(directive.value, block.body, directive.types, "'> show'")
        )
    subject = word(directive.value, _USAGE[keyword])
    if keyword == "await":
        if block.body and block.body[0].span.match(_PROCESS):
            raise block.body[0].span.error(*_STRAY_PROCESS)
        block.check_no_body()
        return Await(block.span, read_name(target) if target else None, read_name(subject))
    text = _only_template(directive)
    if keyword != "task":
        text = text.without_captures("Input to a running task")
        return Send(block.span, read_name(subject), text, keyword == "interrupt")
    if target is None:
        raise block.span.error("This task has no name.", f"Write: {_USAGE[keyword]}")
    return Start(block.span, read_name(target), subject, text, output_of(text))


def _group(group: Directive, depth: int) -> Group:
    if depth > MAX_GROUP_DEPTH:
        raise group.block.span.error(
            f"Task groups are nested more than {MAX_GROUP_DEPTH} deep.", "Flatten them."
        )
    branches: list[list[Step]] = []
    for block in _inside(group, "'> await' lines"):
        inner = _directive(block, group.types)
        if inner is None or inner.keyword not in ("await", "process"):
            raise block.span.error(
                "A task group holds only '> await' lines and their '> process:' blocks.",
                "Start tasks above the group, and indent other steps under a '> process:'.",
            )
        if inner.keyword == "await":
            branches.append([_step(inner, depth)])
        elif branches and len(branches[-1]) == 1:
            branches[-1] += [_process(each, group.types, depth) for each in _inside(inner, "steps")]
        else:
            raise block.span.error(*_STRAY_PROCESS)
    return Group(group.block.span, branches)


def _inside(directive: Directive, what: str) -> list[Block]:
    if directive.value.text or not directive.block.body:
        raise directive.value.error(
            f"'> {directive.keyword}:' takes a block.",
            f"End the line at the colon, and indent {what} below it.",
        )
    return _limited(split(directive.block.body))


def _process(block: Block, types: Types, depth: int) -> Step:
    directive = _directive(block, types)
    if directive and directive.keyword in ("profile", *SETTINGS):
        raise block.span.error(
            f"'> {directive.keyword}:' is not a step.", "Move it out of the task group."
        )
    step = _step(directive, depth) if directive else _statement(block, types)
    if isinstance(step, Return):
        raise step.at.error(
            "A '> process:' block can't end the program.",
            "Use '> show:' here, or put '= value' after the group.",
        )
    return step


def _only_template(directive: Directive) -> Template:
    blocks = split(directive.block.body)
    rule = f"'> {directive.keyword}' takes one >> template, and nothing else."
    if not blocks:
        raise directive.block.span.error(rule, "Indent a line that starts with >> below it.")
    first, *others = blocks
    if not first.span.text.startswith(">>"):
        raise first.span.error(rule, "Start its text with >>.")
    if others:
        raise others[0].span.error(
            rule, "Continue the template without another >>, or move this line out of the block."
        )
    return _prompt(first.span.cut(first.span.start + 2), first, directive.types)


def _prompt(start: Span, block: Block, types: Types) -> Template:
    text = read_template(start, block.body, types)
    if not text.parts:
        raise start.error("The prompt is missing.", "Write it here, or indented below.")
    return text
