"""Resolving profiles. Everything that can be checked or built ahead of a run is, once."""

import functools
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import MappingProxyType

import attrs
import trio

from kedi_actors.bridge.host import Host, current_host
from kedi_actors.bridge.ledger import current_ledger
from kedi_actors.bridge.threads import run_in_thread
from kedi_actors.errors import CapabilityError, ProfileError
from kedi_actors.loop.context import Connection
from kedi_actors.loop.values import Setup
from kedi_actors.paths import real_path
from kedi_actors.policy import prices
from kedi_actors.policy.ceiling import Ceiling, check_graph
from kedi_actors.policy.graph import children_first
from kedi_actors.policy.limits import (
    Implied,
    RunBudget,
    SubagentUsageLimits,
    caps_tokens,
    child_limits,
    root_limits,
    warn_of_child_caps,
)
from kedi_actors.policy.profile import Profile
from kedi_actors.runtime import backends
from kedi_actors.runtime.backends import Backend
from kedi_actors.runtime.state import RuntimeState
from kedi_actors.schemas import Output, output_for
from kedi_actors.tools.toolbox import Tool, Toolbox, ToolSource


@attrs.frozen
class RunConfig:
    """What differs between running a profile as a child and running it as a root."""

    toolbox: Toolbox
    limits: SubagentUsageLimits
    timeout: float
    budget: RunBudget | None


@attrs.frozen(kw_only=True)
class Defaults:
    """The runtime's, for profiles that don't say."""

    adapter: object
    model: object
    limits: SubagentUsageLimits | None
    timeout: float
    budget: RunBudget | None


@attrs.define(eq=False, kw_only=True)
class ResolvedProfile:
    profile: Profile
    backend: Backend
    setup: Setup
    is_local: bool
    output: Output | None
    children: dict[str, "ResolvedProfile"]
    as_child: RunConfig
    as_root: RunConfig
    sources: tuple[ToolSource, ...]
    state: RuntimeState
    _ceiling: tuple[Ceiling, Ceiling] | None = None
    _connection: Connection | None = None
    _connecting: tuple[Host, trio.Lock] | None = None

    @property
    def has_own_tools(self) -> bool:
        profile = self.profile
        return bool(profile.tools or profile.mcp or profile.skills or self.backend.has_own_agent)

    def ceiling_below(self, above: Ceiling) -> Ceiling:
        """For a run that is about to start. A link in its cwd may have moved since the last one."""
        if self._ceiling and self._ceiling[0] is above:
            return self._ceiling[1]
        ceiling = above.narrowed(self.profile, real_path)
        if (cwd := ceiling.cwd) is None:
            self._ceiling = above, ceiling
        elif not (os.path.isdir(cwd) and real_path(cwd) == cwd):  # noqa: PTH112
            raise ProfileError(
                f"{self.profile.name!r} can't start in {str(cwd)!r}, which is not a folder, or has "
                "been replaced by a link. Create it, or correct the profile's cwd."
            )
        return ceiling

    async def connect(self, host: Host) -> Connection:
        """On first use, and again under a new host. Not a checkpoint after that."""
        if (connection := self._connection) and connection.host is host:
            return connection
        if not (self._connecting and self._connecting[0] is host):
            self._connecting = host, trio.Lock()
        async with self._connecting[1]:
            if not ((connection := self._connection) and connection.host is host):
                connection = self._connection = await self._open(host)
        return connection

    async def _open(self, host: Host) -> Connection:
        backend, can = self.backend, self.backend.capabilities
        # It outlives whichever attempt needs it first, so it isn't that attempt's work.
        hosted, charged = current_host.set(host), current_ledger.set(None)
        try:
            value = await backend.open(self.setup)
        finally:
            current_ledger.reset(charged)
            current_host.reset(hosted)
        name = None if self.is_local else backend.identify(self.setup.model)
        priced = self.is_local and can.supports_token_limits
        window = self.profile.context_window or backend.context_window(self.setup)
        if name:  # The price list takes a while to load.
            look_up = functools.partial(prices.is_known, name)
            priced = await run_in_thread(look_up, "prices", charged=False)
            window = window or prices.context_window(name)
        compacts = not backend.manages_context
        slots = self.state.slots(host)
        connection = Connection(
            host,
            self.setup,
            value,
            backend.format,
            can,
            name,
            priced,
            slots,
            compacts,
            window if compacts else None,
        )
        if self.as_root.budget and self.as_root.budget.cost_usd:
            self.check_priced(connection)
        return connection

    async def with_sources(self, config: RunConfig, host: Host, cwd: Path | None) -> RunConfig:
        """`config`, with the tools of this profile's servers added."""
        tools: list[Tool] = []
        try:
            for source in self.sources:
                tools += await source.tools(self.state.services(host), cwd)
            return attrs.evolve(config, toolbox=config.toolbox.adding(tools))
        except ProfileError as error:
            raise ProfileError(f"Profile {self.profile.name!r}: {error}") from error.__cause__

    def check_priced(self, connection: Connection) -> None:
        if not connection.priced:
            name = connection.model_name
            raise CapabilityError(
                f"Profile {self.profile.name!r} can't run under a cost_usd cap, because "
                f"{f'the model {name.model!r}' if name else 'its model'} has no known price. "
                "Cap tokens or requests instead, or update genai-prices."
            )

    def check_tool_count(self, count: int) -> None:
        most = None if self.is_local else self.backend.max_tools(self.setup.model)
        if most is not None and count > most:
            raise ProfileError(
                f"Profile {self.profile.name!r} has {count} tools, counting the runtime's own, and "
                f"its provider takes {most}. Pick those that it needs with McpServer(tools=[...]), "
                "or share them out among subagents."
            )

    def check_enforceable(
        self, limits: SubagentUsageLimits, budgets: Sequence[RunBudget], sandbox: str | None
    ) -> None:
        """Raise if a limit or ceiling that somebody asked for would not bind this backend."""
        can = self.backend.capabilities
        bounds: list[SubagentUsageLimits | RunBudget] = [limits, *budgets]
        if not can.supports_token_limits and caps_tokens(limits, budgets):
            what, remedy = "a token limit", "Drop that"
        elif not can.supports_tool_limits and any(
            not isinstance(bound.tool_calls_limit, Implied | None) for bound in bounds
        ):
            what, remedy = "a tool_calls_limit", "Set that to None"
        elif not can.supports_sandbox and sandbox not in (None, "danger-full-access"):
            what, remedy = f"the sandbox {sandbox!r}", "Drop that from it and its ancestors"
        else:
            return
        raise CapabilityError(
            f"Profile {self.profile.name!r} needs to enforce {what}, which the "
            f"{self.backend.name} adapter can't. {remedy}, or use another adapter."
        )

    def check_capabilities(self, config: RunConfig) -> None:
        profile, can, budget = self.profile, self.backend.capabilities, self.as_root.budget
        has_model = profile.model is not None or profile.settings
        for asked, supported, what in (
            (profile.tools, can.supports_tools, "call host tools"),
            (profile.mcp, can.supports_tools, "call the tools of mcp servers"),
            (profile.skills, can.supports_tools, "read skills through tools"),
            (profile.subagents, can.supports_subagents, "delegate to subagents"),
            (self.output, can.supports_structured_results, "give structured results"),
            (has_model, self.backend.takes_model, "choose a model or its settings"),
            (profile.effort, self.backend.effort_setting, "set a reasoning effort"),
            (budget and budget.cost_usd, can.supports_token_limits, "keep to a cost_usd cap"),
        ):
            if asked and not supported:
                raise CapabilityError(
                    f"Profile {profile.name!r} needs to {what}, which the {self.backend.name} "
                    "adapter can't. Drop that, or use another adapter."
                )
        self.check_enforceable(config.limits, [budget] if budget else [], profile.sandbox)


def resolve_profiles(
    profiles: Iterable[Profile], defaults: Defaults, state: RuntimeState
) -> dict[str, ResolvedProfile]:
    resolved: dict[str, ResolvedProfile] = {}
    for profile in children_first(profiles):
        children = {name: resolved[name] for name in profile.subagents}
        try:
            each = resolved[profile.name] = _resolve(profile, children, defaults, state)
        except ProfileError as error:
            raise ProfileError(f"Profile {profile.name!r}: {error}") from error.__cause__
        each.check_capabilities(each.as_root)
        for child in children.values():
            child.check_capabilities(child.as_child)
    check_graph({name: each.profile for name, each in resolved.items()}, real_path)
    below = {name: None for each in resolved.values() for name in each.children}
    for limits in (defaults.limits, *(resolved[name].profile.limits for name in below)):
        warn_of_child_caps(limits, stacklevel=3)
    return resolved


def _resolve(
    profile: Profile, children: dict[str, ResolvedProfile], defaults: Defaults, state: RuntimeState
) -> ResolvedProfile:
    # These load pydantic, which `import kedi_actors` shouldn't have to wait for.
    from kedi_actors.tools import agent_tool, delegation, native, pages
    from kedi_actors.tools.builtin import builtin
    from kedi_actors.tools.host_tool import HostTool
    from kedi_actors.tools.mcp.source import McpSource

    backend = backends.find(profile.adapter or defaults.adapter)
    models = (profile.model, backend.model, defaults.model) if backend.takes_model else ()
    model = next((model for model in models if model is not None), None)
    if local := backends.stand_in(model):
        backend, model = backend.with_stand_in(local), local
    can, instructions = backend.capabilities, profile.instructions
    state.has_shell |= backend.has_shell
    own = [HostTool(fn) for fn in profile.tools]
    tools: list[Tool] = [*own]
    skill_paths: tuple[Path, ...] = ()
    if profile.skills:
        from kedi_actors.tools.skills.shelf import Shelf  # Loads PyYAML.

        shelf = Shelf(profile.skills, has_shell=backend.has_shell)
        instructions, skill_paths = shelf.added_to(instructions), shelf.paths
        tools += [HostTool(fn, is_own=False) for fn in (shelf.list_skills, shelf.read_skill)]
    if children and profile.workflow == "dynamic":
        from kedi_actors.tools.workflow import WorkflowTool  # Loads Monty.

        tools.append(WorkflowTool(children, profile.max_agents))
    elif children:
        below = [child.profile for child in children.values()]
        tools += delegation.parent_tools(below, can.supports_background)
    if can.supports_tools:
        tools.append(builtin(pages.read_tool_result))
    named = model if isinstance(model, str) else str(backend.identify(model))
    toolbox = Toolbox(
        tuple(tools), instructions, named, backend.uses_result_tool, native.gate, agent_tool.run
    )
    settings = profile.settings
    if profile.effort and backend.effort_setting:
        settings = MappingProxyType({backend.effort_setting: profile.effort, **settings})
    return ResolvedProfile(
        profile=profile,
        backend=backend,
        setup=Setup(
            profile=profile.name,
            model=model,
            instructions=instructions,
            settings=settings,
            bodies={tool.spec.name: tool.body for tool in own},
            private_paths=state.private_paths,
            skill_paths=skill_paths,
        ),
        is_local=local is not None,
        output=output_for(profile.output_type or backend.output_type, None),
        children=children,
        as_child=RunConfig(
            toolbox.adding(delegation.child_tools() if can.supports_tools else ()),
            child_limits(defaults.limits, profile.limits),
            profile.timeout or defaults.timeout,
            None,
        ),
        as_root=RunConfig(
            toolbox, root_limits(profile.limits), profile.timeout or math.inf, defaults.budget
        ),
        sources=(McpSource(profile.mcp),) if profile.mcp else (),
        state=state,
    )
