"""Risk classes, and the policies that decide whether a tool call may run."""

from typing import Literal, TypeAlias

Risk: TypeAlias = Literal["read_only", "mutating", "sensitive"]
RISKS: tuple[Risk, ...] = ("read_only", "mutating", "sensitive")

Approval: TypeAlias = Literal["allow", "deny"]
