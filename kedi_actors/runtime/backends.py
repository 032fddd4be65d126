"""Finding an adapter by name, and checking that it can do what a profile asks."""

import functools
from importlib.metadata import EntryPoint, entry_points

from kedi_actors.actors.role import Backend, Role, Terms
from kedi_actors.errors import CapabilityError, ProfileError
from kedi_actors.policy.graph import suggest

BY_INSTANCE = {"a2a": "A2AAdapter", "acp": "ACPAdapter"}
"""Classes of `kedi_adapters` that a name can't build, since each needs to be told of its agent."""


@functools.cache
def installed() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group="kedi_actors.adapters")}


def find(adapter: object) -> Backend:
    if isinstance(adapter, str):
        if adapter in BY_INSTANCE.keys() - installed():
            raise ProfileError(
                f"The {adapter} adapter needs to be told of its agent. "
                f"Write adapter=kedi_adapters.{BY_INSTANCE[adapter]}(...), or for a .kedi "
                "program, put that in runtime_globals and give its name."
            )
        if adapter not in installed():
            is_model = ":" in adapter or adapter == "offline"
            raise ProfileError(
                f"No adapter named {adapter!r} is installed. "
                f"{'A model goes in model=.' if is_model else suggest(adapter, installed())}"
            )
        adapter = installed()[adapter].load()()
    if not isinstance(adapter, type) and hasattr(type(adapter), "resolve"):  # A LazyAdapter.
        adapter = adapter.resolve()  # type: ignore[attr-defined]
    if isinstance(adapter, type) or not isinstance(adapter, Backend):
        remedy = f"Write {adapter.__name__}()." if isinstance(adapter, type) else ""
        raise ProfileError(
            f"adapter must be a name or an adapter instance, not {adapter!r}. "
            f"{remedy or 'A model goes in model=.'}"
        )
    return adapter


def check_capabilities(role: Role, terms: Terms) -> None:
    profile, can, budget = role.profile, role.backend.capabilities, role.as_root.budget
    has_model = profile.model is not None or profile.settings
    for asked, supported, what in (
        (profile.tools, can.supports_tools, "call host tools"),
        (profile.mcp, can.supports_tools, "call the tools of mcp servers"),
        (profile.skills, can.supports_tools, "read skills through tools"),
        (profile.subagents, can.supports_subagents, "delegate to subagents"),
        (role.output, can.supports_structured_results, "give structured results"),
        (has_model, role.backend.takes_model, "choose a model or its settings"),
        (budget and budget.cost_usd, can.supports_token_limits, "keep to a cost_usd cap"),
    ):
        if asked and not supported:
            raise CapabilityError(
                f"Profile {profile.name!r} needs to {what}, which the {role.backend.name} adapter "
                "can't. Drop that, or use another adapter."
            )
    role.check_enforceable(terms.limits, [budget] if budget else [], profile.sandbox)
