"""An actor runtime on Trio for LLM subagents that you can steer, redirect and cancel."""

from kedi_actors.actors.mailbox import Receipt
from kedi_actors.actors.task import SubagentResult
from kedi_actors.errors import (
    BudgetExceeded,
    CapabilityError,
    CleanupTimeout,
    InvalidResult,
    KediError,
    ProfileError,
    ScopeClosed,
    SubagentCancelled,
    SubagentError,
    SubagentFailed,
    SubagentTimeout,
    UnobservedWork,
)
from kedi_actors.policy.limits import RunBudget, SubagentUsageLimits
from kedi_actors.policy.profile import Profile
from kedi_actors.runtime.handle import SubagentTask
from kedi_actors.runtime.runtime import KediRuntime
from kedi_actors.runtime.scope import SubagentScope
from kedi_actors.tools.declaration import current_run, tool

__all__ = [
    "BudgetExceeded",
    "CapabilityError",
    "CleanupTimeout",
    "InvalidResult",
    "KediError",
    "KediRuntime",
    "Profile",
    "ProfileError",
    "Receipt",
    "RunBudget",
    "ScopeClosed",
    "SubagentCancelled",
    "SubagentError",
    "SubagentFailed",
    "SubagentResult",
    "SubagentScope",
    "SubagentTask",
    "SubagentTimeout",
    "SubagentUsageLimits",
    "UnobservedWork",
    "current_run",
    "tool",
]
