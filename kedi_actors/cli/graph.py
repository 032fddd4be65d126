"""The profile graph and the MCP servers that `check` shows."""

from collections.abc import Iterator

from rich.console import Group
from rich.text import Text
from rich.tree import Tree

from kedi_actors.cli import escapes
from kedi_actors.lang.directives import BUDGET_KEYS
from kedi_actors.lang.program import Program
from kedi_actors.policy.profile import Profile
from kedi_actors.text import harmless


def draw(program: Program) -> Group:
    """A tree for each profile that is nobody's subagent. A shared profile is spelled out once."""
    profiles = {profile.name: profile for profile in program._declared}
    children = {name for profile in profiles.values() for name in profile.subagents}
    top = Tree("", hide_root=True)
    pending = [(top, name) for name in reversed(profiles) if name not in children]
    drawn = set()
    while pending:
        parent, name = pending.pop()
        if name in drawn:
            parent.add(Text.assemble((name, "bold"), ("  (see above)", "dim")))
            continue
        drawn.add(name)
        node = parent.add(_label(profiles[name], program))
        pending += [(node, child) for child in reversed(profiles[name].subagents)]
    inputs = escapes.line(", ".join(program._inputs))
    verdict = f"The program is valid. It needs --var for: {inputs}" if inputs else ""
    last = Text(verdict or "The program is valid.")
    return Group(*top.children, *_budget(program), *_servers(program), last)


def _budget(program: Program) -> Iterator[Text]:
    if (budget := program._roster.budget) and isinstance(limits := budget.value, dict):
        given = [f"{key} {limits[field]}" for key, field in BUDGET_KEYS.items() if field in limits]
        yield Text.assemble(("Budget: ", "bold"), ", ".join(given))


def _servers(program: Program) -> Iterator[Text]:
    for name in program._roster.profiles:
        if lines := program._roster.servers(name):
            yield Text(f"MCP servers of {name}:", "bold")
            yield from (Text(harmless(f"  {line}").replace("\n", "\\n")) for line in lines)


def _label(profile: Profile, program: Program) -> Text:
    facts = [
        program._profiles[profile.name].backend.name,
        profile.model or "no model",
        profile.effort and f"effort {profile.effort}",
        profile.output_type and f"output {program._roster.written(profile.name, 'output_type')}",
        profile.max_agents is not None and f"max_agents {profile.max_agents}",
    ]
    label = Text.assemble(
        (profile.name, "bold"),
        (" (used)" if profile.name == program._used else "", "green"),
        ("  " + escapes.line(", ".join(str(fact) for fact in facts if fact)), "dim"),
    )
    if profile.description:
        label.append(f'\n"{escapes.line(profile.description)}"', "italic")
    return label
