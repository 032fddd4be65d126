"""A profile: one kind of agent, as users declare it."""

import os
import re
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, Literal, TypeAlias, TypeVar, get_args

import attrs

from kedi_actors.errors import ProfileError
from kedi_actors.policy.approval import Approval
from kedi_actors.policy.limits import MAX_STARTS, SubagentUsageLimits, count, seconds
from kedi_actors.policy.mcp_server import McpServer

T = TypeVar("T")

Sandbox: TypeAlias = Literal["read-only", "workspace-write", "danger-full-access"]
SANDBOXES: tuple[Sandbox, ...] = ("read-only", "workspace-write", "danger-full-access")
"""Narrowest first."""

Effort: TypeAlias = Literal["minimal", "low", "medium", "high", "xhigh", "max"]
EFFORTS = get_args(Effort)

_NAME = re.compile(r"[^\W\d][\w-]{0,63}")


def _listed(field: str, items: Iterable[T]) -> tuple[T, ...]:
    if isinstance(items, str | Mapping) or not isinstance(items, Iterable):
        raise ProfileError(f"{field} must be a list, not {items!r}. Write {field}=[...].")
    return tuple(items)


def _names(names: Iterable[str]) -> tuple[str, ...]:
    names = _listed("subagents", names)
    for name in names:
        if isinstance(name, Profile):
            raise ProfileError(
                f"subagents takes names, so write {name.name!r} there, and give the Profile "
                "itself to KediRuntime."
            )
    return names


def _functions(functions: Iterable[Any]) -> tuple[Any, ...]:
    return _listed("tools", functions)


def _servers(servers: Iterable[McpServer]) -> tuple[McpServer, ...]:
    # The value isn't quoted, as a URL or a dict in the wrong place may hold a secret.
    if isinstance(servers, Iterable):
        listed = tuple(servers)
        if all(isinstance(server, McpServer) for server in listed):
            return listed
    raise ProfileError("mcp must be a list of servers. Write mcp=[McpServer(...)].")


def _folders(folders: Iterable[str | os.PathLike[str]]) -> tuple[str | os.PathLike[str], ...]:
    return _listed("skills", folders)


def _frozen(settings: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if not isinstance(settings, Mapping | None):
        raise ProfileError(f"settings must be a dict, not {settings!r}.")
    return MappingProxyType(dict(settings or {}))


def _is_approval(approval: object) -> bool:
    return callable(approval) or approval in (None, "allow", "deny")


def is_path(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and bool(str(path)) and "\0" not in str(path)


@attrs.frozen(eq=False, repr=False)
class Profile:
    """One kind of agent: its model, instructions, tools, children and limits.

    A child gets what its own profile says and nothing of its parent's, apart from the budgets
    and the safety ceiling above it.
    """

    name: str
    description: str = attrs.field(default="", kw_only=True)
    adapter: object = attrs.field(default=None, kw_only=True)
    model: object = attrs.field(default=None, kw_only=True)
    effort: Effort | None = attrs.field(default=None, kw_only=True)
    instructions: str = attrs.field(default="", kw_only=True)
    settings: Mapping[str, Any] = attrs.field(default=None, kw_only=True, converter=_frozen)
    tools: tuple[Any, ...] = attrs.field(default=(), kw_only=True, converter=_functions)
    mcp: tuple[McpServer, ...] = attrs.field(default=(), kw_only=True, converter=_servers)
    skills: tuple[str | os.PathLike[str], ...] = attrs.field(
        default=(), kw_only=True, converter=_folders
    )
    subagents: tuple[str, ...] = attrs.field(default=(), kw_only=True, converter=_names)
    workflow: Literal["delegate", "dynamic"] = attrs.field(default="delegate", kw_only=True)
    max_agents: int | None = attrs.field(default=None, kw_only=True)
    output_type: object = attrs.field(default=None, kw_only=True)
    approval: Approval | None = attrs.field(default=None, kw_only=True)
    cwd: str | os.PathLike[str] | None = attrs.field(default=None, kw_only=True)
    sandbox: Sandbox | None = attrs.field(default=None, kw_only=True)
    limits: SubagentUsageLimits | None = attrs.field(default=None, kw_only=True)
    timeout: float | None = attrs.field(default=None, kw_only=True)
    context_window: int | None = attrs.field(default=None, kw_only=True)
    fail_closed: bool = attrs.field(default=True, kw_only=True)

    def __repr__(self) -> str:
        # Settings may hold keys, and this ends up in errors and logs.
        return f"<Profile {self.name!r}>"

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            raise ProfileError(
                f"{self.name!r} can't name a profile. Use up to 64 letters, digits, '_' and '-', "
                "starting with a letter."
            )
        where = f"Profile {self.name!r}:"
        for field, valid, wanted in (
            ("description", isinstance(self.description, str), "text"),
            ("effort", self.effort in (None, *EFFORTS), f"one of {', '.join(EFFORTS)}"),
            ("instructions", isinstance(self.instructions, str), "text"),
            ("skills", all(map(is_path, self.skills)), "paths of folders"),
            ("subagents", all(isinstance(name, str) for name in self.subagents), "profile names"),
            ("workflow", self.workflow in ("delegate", "dynamic"), '"delegate" or "dynamic"'),
            ("approval", _is_approval(self.approval), '"allow", "deny" or a handler function'),
            ("cwd", self.cwd is None or is_path(self.cwd), "the path of a folder"),
            ("sandbox", self.sandbox in (None, *SANDBOXES), f"one of {', '.join(SANDBOXES)}"),
            ("limits", isinstance(self.limits, SubagentUsageLimits | None), "SubagentUsageLimits"),
            ("fail_closed", isinstance(self.fail_closed, bool), "True or False"),
        ):
            if not valid:
                value = getattr(self, field)
                raise ProfileError(f"{where} {field} must be {wanted}, not {value!r}.")
        for name in {"cwd", "sandbox"}.intersection(self.settings):  # There it would bind nothing.
            raise ProfileError(f"{where} settings are the model's. Pass {name}= to the Profile.")
        count(f"{where} context_window", self.context_window)
        seconds(f"{where} timeout", self.timeout)
        max_agents = count(f"{where} max_agents", self.max_agents, MAX_STARTS)
        object.__setattr__(self, "max_agents", max_agents)
