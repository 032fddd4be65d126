"""Checking a profile's settings, for an adapter that takes only those that it knows."""

from typing import TypeVar

import pydantic

from kedi_actors import ProfileError
from kedi_actors.adapter import Setup

S = TypeVar("S", bound=pydantic.BaseModel)


def checked_settings(kind: type[S], setup: Setup, adapter: str) -> S:
    try:
        return kind.model_validate(dict(setup.settings))
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise ProfileError(
            f"Profile {setup.profile!r} can't use the setting {first['loc'][0]!r}: "
            f"{first['msg']}. The {adapter} adapter takes {', '.join(kind.model_fields)}."
        ) from None
