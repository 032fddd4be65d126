"""Finding an adapter by name, and checking that it can do what a profile asks."""

import functools
from importlib.metadata import EntryPoint, entry_points

from kedi_actors.actors.role import Backend, Role
from kedi_actors.errors import CapabilityError, ProfileError
from kedi_actors.policy.graph import suggest
from kedi_actors.policy.limits import RunBudget


@functools.cache
def installed() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group="kedi_actors.adapters")}


def find(adapter: object, profile: str) -> Backend:
    if isinstance(adapter, str):
        if adapter not in installed():
            raise ProfileError(
                f"Profile {profile!r} names the adapter {adapter!r}, which isn't installed. "
                f"{suggest(adapter, installed())}"
            )
        adapter = installed()[adapter].load()()
    if isinstance(adapter, type) or not isinstance(adapter, Backend):
        raise ProfileError(
            f"Profile {profile!r}: adapter must be a name or an adapter instance, not {adapter!r}."
        )
    return adapter


def check_capabilities(role: Role, budget: RunBudget | None) -> None:
    profile, can, limits = role.profile, role.backend.capabilities, role.as_child.limits
    token_limits = (
        limits.input_tokens_limit,
        limits.output_tokens_limit,
        limits.total_tokens_limit,
        budget and budget.total_tokens_limit,
    )
    for asked, supported, what in (
        (profile.tools, can.supports_tools, "call host tools"),
        (profile.subagents, can.supports_subagents, "delegate to subagents"),
        (role.output, can.supports_structured_results, "give structured results"),
        (any(token_limits), can.supports_token_limits, "enforce a token limit"),
    ):
        if asked and not supported:
            raise CapabilityError(
                f"Profile {profile.name!r} needs to {what}, which the {role.backend.name} adapter "
                "can't. Drop that, or use another adapter."
            )
