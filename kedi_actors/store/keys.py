"""Owner keys as they are stored. An application's own key may not begin with the mark."""

_BELOW = "\0"
"""Leads the `owner` of a run that belongs to that key but isn't listed under it."""


def key_below(key: str | None) -> str | None:
    """What a run further down a tree with this key is stored under."""
    return key if key is None or is_below(key) else _BELOW + key


def is_below(key: str) -> bool:
    return key.startswith(_BELOW)


def owner_key(key: str | None) -> str | None:
    """The key as the application gave it."""
    return key and key.removeprefix(_BELOW)
