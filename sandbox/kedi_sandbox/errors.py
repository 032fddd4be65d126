"""The two failures that belong to the code, and not to the host."""


class CodeError(Exception):
    """The code was refused, raised, or broke a limit. The text is meant for its author."""

    printed = ""
    """What the code had printed by then."""


class CallFailed(Exception):
    """Raised by a host function. The code gets a `RuntimeError` with this text, and only this."""
