"""The safety ceiling: what a run inherits from its ancestors and can only narrow."""

import attrs

from kedi_actors.policy.approval import Approval, Risk
from kedi_actors.policy.profile import Profile


@attrs.frozen
class Ceiling:
    path: tuple[str, ...] = ()
    """The profiles from the top of the tree down to this run."""
    policies: tuple[tuple[str, Approval | None], ...] = ()
    """Each policy on the path, top first, with its profile. None is the default at the top."""

    def narrowed(self, profile: Profile) -> "Ceiling":
        policies = self.policies
        if profile.approval is not None or not policies:
            policies += ((profile.name, profile.approval),)
        return Ceiling((*self.path, profile.name), policies)

    def objection(self, risk: Risk) -> str | None:
        """Why a call of this risk may not run, if any policy on the path is against it."""
        for profile, policy in self.policies:
            if policy == "deny":
                return f'profile {profile!r} has approval="deny".'
            if policy is None and risk != "read_only":
                return (
                    f"it is {risk}, and profile {profile!r} has no approval policy, so only "
                    f'read_only calls run. Set approval="allow" on {profile!r} to allow more.'
                )
        return None
