"""Risk classes, and the policies that decide whether a tool call may run."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, TypeAlias

import attrs

Risk: TypeAlias = Literal["read_only", "mutating", "sensitive"]
RISKS: tuple[Risk, ...] = ("read_only", "mutating", "sensitive")


@attrs.frozen
class ApprovalRequest:
    """A call that is waiting for a handler's decision."""

    tool_name: str
    arguments: dict[str, Any]
    """Validated, as JSON. It's the handler's own copy, so changing it changes nothing."""
    risk: Risk
    run_id: str
    path: tuple[str, ...]
    """The profiles from the top of the tree down to the caller."""
    server: str | None = None
    """For a tool of an MCP server, that server's `name`, or else its command or address."""
    hints: dict[str, Any] = attrs.Factory(dict)
    """What that server says of the tool, such as `destructiveHint`. Nothing has checked it."""


@attrs.frozen
class ApprovalDecision:
    """A handler's answer. Build one with `allow`, `deny`, `edit` or `defer`."""

    kind: Literal["allow", "deny", "edit", "defer"]
    reason: str = ""
    arguments: Mapping[str, Any] | None = None

    @classmethod
    def allow(cls) -> "ApprovalDecision":
        return cls("allow")

    @classmethod
    def deny(cls, reason: str = "") -> "ApprovalDecision":
        """Refuse the call. The model is told `reason`."""
        return cls("deny", reason)

    @classmethod
    def edit(cls, arguments: Mapping[str, Any]) -> "ApprovalDecision":
        """Allow the call with these arguments instead, if every other policy accepts them too."""
        return cls("edit", arguments=arguments)

    @classmethod
    def defer(cls) -> "ApprovalDecision":
        """Leave it in the runtime's `store`, for any process to find with `agents.approvals()`."""
        return cls("defer")


@attrs.frozen(kw_only=True)
class DeferredApproval(ApprovalRequest):
    """A call that waits in the store for someone's decision."""

    id: str
    _decide: Callable[[str, ApprovalDecision], Awaitable[None]] = attrs.field(repr=False, eq=False)

    async def resolve(self, decision: ApprovalDecision) -> None:
        """Raises `SubagentError` if it has been resolved already, or withdrawn."""
        await self._decide(self.id, decision)


Handler: TypeAlias = Callable[[ApprovalRequest], ApprovalDecision | Awaitable[ApprovalDecision]]
Approval: TypeAlias = Literal["allow", "deny"] | Handler
