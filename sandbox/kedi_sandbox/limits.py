"""What one run may use."""

import attrs

KIB, MIB = 1 << 10, 1 << 20


@attrs.frozen(kw_only=True)
class Limits:
    """Sizes are in bytes, of UTF-8 where they measure text."""

    seconds: float = 10
    """Of computing. Waiting for host functions is free."""
    memory: int = 128 * MIB
    recursion: int = 200
    calls: int = 200
    code: int = 64 * KIB
    value: int = 4 * MIB
    """As JSON: the final value, one call's arguments, or one call's result."""
    printed: int = 4 * KIB
    """The rest is dropped, and the code goes on."""
