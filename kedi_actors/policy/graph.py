"""The delegation graph: which profile may start which."""

import difflib
import graphlib
from collections.abc import Collection, Iterable, Mapping

from kedi_actors.errors import ProfileError
from kedi_actors.policy.profile import Profile


def children_first(profiles: Iterable[Profile]) -> list[Profile]:
    """Check the graph, and order it so that every profile follows its children."""
    if isinstance(profiles, str | Mapping) or not isinstance(profiles, Iterable):
        raise ProfileError(
            f"profiles must be a list, not {profiles!r}. Write KediRuntime([Profile(...), ...])."
        )
    by_name: dict[str, Profile] = {}
    for profile in profiles:
        if not isinstance(profile, Profile):
            raise ProfileError(f"profiles must hold Profile objects, not {profile!r}.")
        if by_name.setdefault(profile.name, profile) is not profile:
            raise ProfileError(f"Two profiles are named {profile.name!r}. Rename one.")
    for profile in by_name.values():
        for child in profile.subagents:
            if child not in by_name:
                raise ProfileError(
                    f"Profile {profile.name!r} lists the subagent {child!r}, but no profile has "
                    f"that name. {suggest(child, by_name)}"
                )
    sorter = graphlib.TopologicalSorter({name: p.subagents for name, p in by_name.items()})
    try:
        ordered = [by_name[name] for name in sorter.static_order()]
    except graphlib.CycleError as error:
        cycle = " -> ".join(reversed(error.args[1]))
        raise ProfileError(
            f"Profiles delegate in a cycle: {cycle}. Remove one of these subagents."
        ) from None
    _refuse_nested_workflows(ordered)
    return ordered


def _refuse_nested_workflows(children_first: list[Profile]) -> None:
    dynamic: dict[str, str] = {}  # For a profile, a dynamic one at or beneath it.
    for profile in children_first:
        below = next((dynamic[child] for child in profile.subagents if child in dynamic), None)
        if profile.workflow == "dynamic" and below:
            raise ProfileError(
                f"Dynamic workflows can't nest, and {below!r} would run beneath {profile.name!r}. "
                "Set the workflow of one of them to delegate."
            )
        if below or profile.workflow == "dynamic":
            dynamic[profile.name] = below or profile.name


def suggest(name: object, known: Collection[str]) -> str:
    """A sentence that helps with a name that wasn't found."""
    if isinstance(name, Profile):
        return f"Pass its name, {name.name!r}."
    if close := difflib.get_close_matches(str(name)[:100], known, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(sorted(known))}." if known else "There are none."
