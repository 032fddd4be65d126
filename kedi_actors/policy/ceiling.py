"""The safety ceiling: what a run inherits from its ancestors and can only narrow."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeAlias

import attrs

from kedi_actors.errors import ProfileError
from kedi_actors.policy.approval import Approval, Handler, Risk
from kedi_actors.policy.profile import SANDBOXES, Profile, Sandbox

Resolve: TypeAlias = Callable[[Path], Path]
"""Makes a path absolute, with no symlink or `..` left in it."""


@attrs.frozen
class Ceiling:
    path: tuple[str, ...] = ()
    """The profiles from the top of the tree down to this run."""
    policies: tuple[tuple[str, Approval | None], ...] = ()
    """Each policy on the path, top first, with its profile. None allows only read_only calls."""
    cwd: Path | None = None
    sandbox: Sandbox | None = None
    default: Approval | None = None
    """The policy for a profile at the top that has none."""

    def narrowed(self, profile: Profile, resolve: Resolve) -> "Ceiling":
        """The ceiling of a run of `profile` below this one. Raises if that would be wider."""
        policies = self.policies
        if profile.approval is not None:
            policies += ((profile.name, profile.approval),)
        elif not policies:
            policies = ((profile.name, self.default),)
        cwd, sandbox = self._cwd(profile, resolve), self._sandbox(profile)
        return Ceiling((*self.path, profile.name), policies, cwd, sandbox)

    def _cwd(self, profile: Profile, resolve: Resolve) -> Path | None:
        if profile.cwd is None:
            return self.cwd
        try:
            wanted = Path(profile.cwd).expanduser()
        except RuntimeError:
            raise ProfileError(
                f"The cwd of {profile.name!r} is {str(profile.cwd)!r}, but no such home folder is "
                "known. Write ~/ for your own, or give the whole path."
            ) from None
        boundary = self.cwd or resolve(Path())
        cwd = resolve(boundary / wanted)
        # Where no ancestor names a folder, an absolute path or a root's own sets the boundary.
        bound = self.cwd or (self.path and not wanted.is_absolute())
        if bound and not cwd.is_relative_to(boundary):
            raise ProfileError(
                f"The cwd of {profile.name!r} is {str(cwd)!r}, outside {str(boundary)!r}, where "
                f"its parent {self.path[-1]!r} works. Choose a folder inside that one."
            )
        return cwd

    def _sandbox(self, profile: Profile) -> Sandbox | None:
        wanted, limit = profile.sandbox, self.sandbox
        if wanted and limit and SANDBOXES.index(wanted) > SANDBOXES.index(limit):
            raise ProfileError(
                f"The sandbox of {profile.name!r} is {wanted!r}, wider than the {limit!r} of its "
                f"parent {self.path[-1]!r}. Narrow it, or widen the parent's."
            )
        return wanted or limit

    def objection(self, risk: Risk) -> str | None:
        """Why a call of this risk may not run, whatever the handlers would say."""
        for profile, policy in self.policies:
            if policy == "deny":
                return f'profile {profile!r} has approval="deny".'
            if policy is None and risk != "read_only":
                return (
                    f"it is {risk}, and profile {profile!r} has no approval policy, so only "
                    f'read_only calls run. Set approval="allow" or a handler on {profile!r} to '
                    "allow more."
                )
        return None

    def handlers(self) -> list[tuple[str, Handler]]:
        """The handlers to ask, top first. One that several profiles share is asked once."""
        found: list[tuple[str, Handler]] = []
        for profile, policy in self.policies:
            if callable(policy) and all(policy != other for _, other in found):
                found.append((profile, policy))
        return found


def check_graph(profiles: Mapping[str, Profile], resolve: Resolve) -> None:
    """Raise if any path down from a top profile widens its ceiling."""
    children = {name for profile in profiles.values() for name in profile.subagents}
    pending = [(Ceiling(), name) for name in profiles if name not in children]
    seen = set()
    while pending:
        above, name = pending.pop()
        ceiling = above.narrowed(profiles[name], resolve)
        if (state := (name, ceiling.cwd, ceiling.sandbox)) not in seen:
            seen.add(state)
            pending += [(ceiling, child) for child in profiles[name].subagents]
