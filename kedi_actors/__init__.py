"""An actor runtime on Trio for LLM subagents that you can steer, redirect and cancel."""

from kedi_actors.actors.mailbox import Receipt
from kedi_actors.bridge.tracker import detached
from kedi_actors.errors import (
    BudgetExceeded,
    CapabilityError,
    CleanupTimeout,
    InvalidResult,
    KediError,
    ProfileError,
    ProgramError,
    RunLost,
    ScopeClosed,
    StateError,
    SubagentCancelled,
    SubagentError,
    SubagentFailed,
    SubagentTimeout,
    UnobservedWork,
)
from kedi_actors.lang.program import Program, compile_program
from kedi_actors.loop.stream import TextDelta
from kedi_actors.observe.events import (
    AgentEvent,
    AgentInputEvent,
    AgentMessageEvent,
    AgentRunStateEvent,
    AgentToolEvent,
)
from kedi_actors.observe.feeds import AgentEventChannel, AsyncAgentEventQueue
from kedi_actors.observe.observation import observe_agent_events
from kedi_actors.policy.approval import ApprovalDecision, ApprovalRequest, DeferredApproval
from kedi_actors.policy.limits import RunBudget, SubagentUsageLimits
from kedi_actors.policy.mcp_server import McpServer
from kedi_actors.policy.profile import Profile
from kedi_actors.result import SubagentResult
from kedi_actors.runtime.handle import SubagentTask
from kedi_actors.runtime.runtime import KediRuntime
from kedi_actors.runtime.scope import SubagentScope
from kedi_actors.runtime.session import Session
from kedi_actors.tools.declaration import current_run, tool
from kedi_actors.transcript import Attachment, Transcript

__all__ = [
    "AgentEvent",
    "AgentEventChannel",
    "AgentInputEvent",
    "AgentMessageEvent",
    "AgentRunStateEvent",
    "AgentToolEvent",
    "ApprovalDecision",
    "ApprovalRequest",
    "AsyncAgentEventQueue",
    "Attachment",
    "BudgetExceeded",
    "CapabilityError",
    "CleanupTimeout",
    "DeferredApproval",
    "InvalidResult",
    "KediError",
    "KediRuntime",
    "McpServer",
    "Profile",
    "ProfileError",
    "Program",
    "ProgramError",
    "Receipt",
    "RunBudget",
    "RunLost",
    "ScopeClosed",
    "Session",
    "StateError",
    "SubagentCancelled",
    "SubagentError",
    "SubagentFailed",
    "SubagentResult",
    "SubagentScope",
    "SubagentTask",
    "SubagentTimeout",
    "SubagentUsageLimits",
    "TextDelta",
    "Transcript",
    "UnobservedWork",
    "compile_program",
    "current_run",
    "detached",
    "observe_agent_events",
    "tool",
]
