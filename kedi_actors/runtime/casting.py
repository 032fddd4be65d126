"""Turning profiles into roles. Everything that can be checked or built ahead of a run is."""

import math
from collections.abc import Iterable
from pathlib import Path

import attrs

from kedi_actors.actors.confinement import resolve
from kedi_actors.actors.role import Commons, Role, Terms, Tool, Toolbox, ToolSource
from kedi_actors.errors import ProfileError
from kedi_actors.models.offline import as_local
from kedi_actors.policy.ceiling import check_graph
from kedi_actors.policy.graph import children_first
from kedi_actors.policy.limits import (
    RunBudget,
    SubagentUsageLimits,
    child_limits,
    root_limits,
    warn_of_child_caps,
)
from kedi_actors.policy.profile import Profile
from kedi_actors.port import Setup
from kedi_actors.runtime import backends
from kedi_actors.runtime.stand_in import StandIn
from kedi_actors.schemas import output_for


@attrs.frozen(kw_only=True)
class Casting:
    """The runtime's defaults, for profiles that don't say."""

    adapter: object
    model: object
    limits: SubagentUsageLimits | None
    timeout: float
    budget: RunBudget | None
    commons: Commons

    def cast(self, profiles: Iterable[Profile]) -> dict[str, Role]:
        roles: dict[str, Role] = {}
        for profile in children_first(profiles):
            children = {name: roles[name] for name in profile.subagents}
            try:
                role = roles[profile.name] = self._role(profile, children)
            except ProfileError as error:
                raise ProfileError(f"Profile {profile.name!r}: {error}") from error.__cause__
            backends.check_capabilities(role, role.as_root)
            for child in children.values():
                backends.check_capabilities(child, child.as_child)
        check_graph({name: role.profile for name, role in roles.items()}, resolve)
        below = {name: None for role in roles.values() for name in role.children}
        for limits in (self.limits, *(roles[name].profile.limits for name in below)):
            warn_of_child_caps(limits, stacklevel=3)
        return roles

    def _role(self, profile: Profile, children: dict[str, Role]) -> Role:
        # These load pydantic, which `import kedi_actors` shouldn't have to wait for.
        from kedi_actors.tools import delegation, native
        from kedi_actors.tools.host_tool import HostTool
        from kedi_actors.tools.mcp.source import McpSource

        backend = backends.find(profile.adapter or self.adapter)
        models = (profile.model, backend.model, self.model) if backend.takes_model else ()
        model = next((model for model in models if model is not None), None)
        local = as_local(model) is not None
        if backend.needs_stand_in and local:
            stand_in = StandIn(backend.name, backend.capabilities, model)
            # An adapter that only carries another to a worker carries this instead.
            backend = backend.carrying(stand_in) if hasattr(backend, "carrying") else stand_in
        own = [HostTool(fn) for fn in profile.tools]
        tools: list[Tool] = [*own]
        instructions = profile.instructions
        skill_paths: tuple[Path, ...] = ()
        if profile.skills:
            from kedi_actors.tools.skills.shelf import Shelf  # Loads PyYAML.

            shelf = Shelf(profile.skills, has_shell=backend.has_shell)
            instructions, skill_paths = shelf.added_to(instructions), shelf.paths
            tools += [HostTool(shelf.list_skills), HostTool(shelf.read_skill)]
        sources: list[ToolSource] = []
        if children and profile.workflow == "dynamic":
            from kedi_actors.tools import workflow  # Loads Monty.

            tools.append(workflow.WorkflowTool(children, profile.max_agents))
            sources.append(workflow.NestingCheck())
        elif children:
            tools += delegation.parent_tools(children, backend.capabilities)
        if profile.mcp:
            sources.append(McpSource(profile.mcp))
        child_tools = delegation.child_tools() if backend.capabilities.supports_tools else []
        return Role(
            profile,
            backend,
            Setup(
                profile=profile.name,
                model=model,
                instructions=instructions,
                settings=profile.settings,
                bodies={tool.spec.name: tool.body for tool in own},
                private_paths=_state_files(self.commons.state_path),
                skill_paths=skill_paths,
            ),
            output_for(profile.output_type, None),
            children,
            as_child=Terms(
                Toolbox([*tools, *child_tools]),
                child_limits(self.limits, profile.limits),
                profile.timeout or self.timeout,
                None,
            ),
            as_root=Terms(
                Toolbox(tools),
                root_limits(profile.limits),
                profile.timeout or math.inf,
                self.budget,
            ),
            commons=self.commons,
            gate=native.gate,
            model_name=None if local else backend.identify(model),
            priced=local and backend.capabilities.supports_token_limits,
            sources=tuple(sources),
        )


def _state_files(path: Path | None) -> tuple[Path, ...]:
    return tuple(Path(f"{path}{end}") for end in ("", ".tmp", ".lock", ".d")) if path else ()
