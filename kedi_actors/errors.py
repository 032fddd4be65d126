"""Every exception that kedi-actors raises on purpose."""

from kedi_actors.transcript import Transcript


class KediError(Exception):
    """The base of every error in this module."""

    transcript = Transcript()
    """If this is how a run ended, its conversation up to then."""


class ProfileError(KediError, ValueError):
    """A profile, limit, tool, schema, model or task can't be used as given. Nothing started."""


class CapabilityError(KediError):
    """A profile asks for something that its adapter can't do."""


class ProgramError(KediError):
    """A .kedi program is wrong, or one of its steps was refused. The message shows where."""


class StateError(KediError):
    """The state file or the store can't be read, locked or written. It still holds what it did."""


class ScopeClosed(KediError):
    """The scope has closed, or the attempt that made the call was stopped."""


class UnobservedWork(KediError):
    """An owner finished without waiting for work that it started. That work was cancelled."""


class SubagentError(KediError):
    """Something went wrong with the run named by `run_id`."""

    def __init__(self, message: str, run_id: str | None = None) -> None:
        super().__init__(message)
        self.run_id = run_id


class SubagentFailed(SubagentError):
    """The adapter or the model raised. The original exception is the `__cause__`."""


class SubagentTimeout(SubagentError):
    """The run passed its deadline."""


class SubagentCancelled(SubagentError):
    """The run was cancelled, directly or along with its owner."""


class InvalidResult(SubagentError):
    """The model's result didn't match its schema, even after it was asked to repair it."""


class BudgetExceeded(SubagentError):
    """A start, request, tool call or token limit has no room left."""

    def __init__(self, message: str, run_id: str | None = None, limit: str | None = None) -> None:
        super().__init__(message, run_id)
        self.limit = limit
        """The field of `SubagentUsageLimits` or `RunBudget` that ran out, if it was one."""


class CleanupTimeout(SubagentError):
    """Stopped work couldn't be confirmed to have ended, so nothing replaced it."""


class RunLost(SubagentError, InterruptedError):
    """The run was in flight when the process that stored it ended."""


def describe(error: BaseException) -> str:
    """One readable line for an exception, looking through groups."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(describe(inner) for inner in error.exceptions)
    return f"{type(error).__name__}: {error}".removesuffix(": ")
