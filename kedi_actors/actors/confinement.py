"""Narrowing a ceiling against the file system as it is now."""

import os
from pathlib import Path

from kedi_actors.errors import ProfileError
from kedi_actors.policy.ceiling import Ceiling
from kedi_actors.policy.profile import Profile


def resolve(path: Path) -> Path:
    return Path(os.path.realpath(path))


def confine(above: Ceiling, profile: Profile) -> Ceiling:
    """The ceiling for a run that is about to start. A link may have moved since the last one."""
    ceiling = above.narrowed(profile, resolve)
    if (cwd := ceiling.cwd) and not (os.path.isdir(cwd) and resolve(cwd) == cwd):  # noqa: PTH112
        raise ProfileError(
            f"{profile.name!r} can't start in {str(cwd)!r}, which is not a folder, or has been "
            "replaced by a link. Create it, or correct the profile's cwd."
        )
    return ceiling
