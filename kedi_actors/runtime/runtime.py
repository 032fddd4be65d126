"""The runtime: a checked set of profiles, from which scopes are opened."""

import math
import os
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Self

from kedi_actors.bridge import loops
from kedi_actors.bridge.host import Host, find_host
from kedi_actors.errors import ProfileError, StateError
from kedi_actors.observe.hooks import Hooks
from kedi_actors.paths import real_path
from kedi_actors.policy.graph import suggest
from kedi_actors.policy.limits import RunBudget, SubagentUsageLimits, count, seconds
from kedi_actors.policy.profile import Profile, is_path
from kedi_actors.result import SubagentResult
from kedi_actors.runtime.block import Block, lease
from kedi_actors.runtime.profiles import Defaults, resolve_profiles
from kedi_actors.runtime.run import current_caller, new_run_id
from kedi_actors.runtime.state import RuntimeState, RuntimeStatistics
from kedi_actors.transcript import Content, Transcript
from kedi_actors.usage import Usage


class KediRuntime:
    """Runs the given profiles. Building one checks their graph and starts nothing.

    `adapter` and `model` serve profiles that name none. `subagent_usage_limits` and
    `subagent_timeout` bind each child, except in what its profile's `limits` or `timeout` sets, and
    `run_budget` binds each whole invocation. `store` is the URL of a SQLite or PostgreSQL database,
    in which runs survive a crash and can be steered from other processes.
    """

    def __init__(
        self,
        profiles: Iterable[Profile],
        *,
        adapter: object = "direct",
        model: object = None,
        subagent_usage_limits: SubagentUsageLimits | None = None,
        run_budget: RunBudget | None = None,
        subagent_timeout: float | None = 600,
        max_concurrent_requests: int | None = None,
        cleanup_timeout: float = 5,
        subagent_state_path: str | os.PathLike[str] | None = None,
        store: str | None = None,
        subagent_state_retention: float | None = None,
        bridge: loops.Bridge = "auto",
    ) -> None:
        for name, value, kind in (
            ("subagent_usage_limits", subagent_usage_limits, SubagentUsageLimits),
            ("run_budget", run_budget, RunBudget),
        ):
            if value is not None and not isinstance(value, kind):
                raise ProfileError(f"{name} must be a {kind.__name__}, not {value!r}.")
        if seconds("cleanup_timeout", cleanup_timeout) in (None, math.inf):
            raise ProfileError("cleanup_timeout must be a finite number of seconds.")
        path = subagent_state_path
        if path is not None and not is_path(path):
            raise ProfileError(f"subagent_state_path must be the path of a file, not {path!r}.")
        try:
            path = None if path is None else real_path(Path(path).expanduser())
        except RuntimeError:
            raise ProfileError(f"No home folder is known for the state file {path}.") from None
        database = None
        if store is not None:
            if path:
                raise ProfileError("Give either store or subagent_state_path, not both.")
            from kedi_actors.store.location import database_at

            database = database_at(store)
        self._bridge = loops.choose(bridge)
        self._state = RuntimeState(
            cleanup_timeout,
            count("max_concurrent_requests", max_concurrent_requests),
            path,
            seconds("subagent_state_retention", subagent_state_retention),
            database,
        )
        self._held: dict[Host, list[AbstractAsyncContextManager[object]]] = {}
        defaults = Defaults(
            adapter=adapter,
            model=model,
            limits=subagent_usage_limits,
            timeout=seconds("subagent_timeout", subagent_timeout) or math.inf,
            budget=run_budget,
        )
        self._profiles = resolve_profiles(profiles, defaults, self._state)

    async def __aenter__(self) -> Self:
        """Keep servers, workers and the state file open between scopes. This is optional."""
        host = find_host(self._bridge)
        held = host.enter(lease(self._state, host))
        await held.__aenter__()
        self._held.setdefault(host, []).append(held)
        return self

    async def __aexit__(self, *exception: object) -> None:
        host = find_host(self._bridge)
        held = self._held[host].pop()
        if not self._held[host]:
            del self._held[host]
        await held.__aexit__(None, None, None)

    def subagents(
        self,
        parent: str | None = None,
        *,
        owner: str | None = None,
        fail_closed: bool = True,
        budget: RunBudget | None = None,
        max_running: int | None = None,
        recover: bool = False,
        deps: object = None,
    ) -> Block:
        """Open a scope that starts the subagents of `parent`, or with None, root runs.

        Leaving it cancels whatever still runs and waits for the teardown. Unless `fail_closed` is
        off, leaving with a task that was never waited for raises `UnobservedWork`. With a state
        file, scopes that have the same `parent` and `owner` key find each other's finished runs.

        `budget` is shared by all its runs and their descendants. Beyond `max_running` of its own
        runs, further ones stay pending, and their deadlines don't run.

        With `recover`, it takes over this parent's and owner's runs from any process that has died
        or handed them over, for as long as it's open. `deps` is for its runs that have none.
        """
        if recover and not self._state.database:
            raise ProfileError("recover=True needs a database. Give the runtime a store=.")
        if not isinstance(budget, RunBudget | None):
            raise ProfileError(f"budget must be a RunBudget, not {budget!r}.")
        if parent is not None and (not isinstance(parent, str) or parent not in self._profiles):
            raise ProfileError(
                f"{parent!r} is not a profile of this runtime. {suggest(parent, self._profiles)}"
            )
        if owner is not None:
            _check_owner(owner)
        resolved = None if parent is None else self._profiles[parent]
        fail_closed = fail_closed and (resolved is None or resolved.profile.fail_closed)
        return Block(
            self._bridge,
            self._state,
            self._profiles,
            resolved,
            owner,
            fail_closed,
            budget,
            count("max_running", max_running),
            recover,
            deps,
        )

    async def run(
        self,
        profile: str,
        task: Content,
        *,
        output_type: object = None,
        final_schema: object = None,
        owner: str | None = None,
        history: Transcript | None = None,
        deps: object = None,
    ) -> SubagentResult:
        """Run one profile as a root, letting its model delegate, and return its result."""
        job = None
        try:
            async with self.subagents(owner=owner) as agents:
                job = await agents.start(
                    profile,
                    task,
                    output_type=output_type,
                    final_schema=final_schema,
                    history=history,
                    deps=deps,
                )
                return await job.wait()
        except BaseException as error:
            if job is None:
                self._report_refusal(profile, error)
            raise

    async def forget(self, owner: str) -> None:
        """Delete all that is stored under this key. Raises `StateError` if it has a live run."""
        _check_owner(owner)
        host = find_host(self._bridge)
        async with host.enter(lease(self._state, host)) as stored:
            if stored:
                # Its next turn would store the whole conversation again.
                if any(s.turns.place.owner == owner for s in list(self._state.sessions.values())):
                    raise StateError(f"The owner {owner!r} has an open session. Close it first.")
                await host.call(stored.forget, owner)

    def _report_refusal(self, profile: object, error: BaseException) -> None:
        """An observer may be waiting for this run's terminal event, and for nothing else."""
        resolved = self._profiles.get(profile) if isinstance(profile, str) else None
        caller = current_caller.get()
        hooks = Hooks(
            new_run_id(),
            caller.fence.run_id if caller else None,
            resolved.backend.name if resolved else "host",
            resolved.profile.name if resolved else "",
        )
        hooks.state("started")
        hooks.state("failed" if isinstance(error, Exception) else "cancelled", usage=Usage())

    def statistics(self) -> RuntimeStatistics:
        """What is running now, and what has outlasted its teardown. Safe from any thread."""
        return self._state.statistics()


def _check_owner(owner: object) -> None:
    if not (isinstance(owner, str) and 0 < len(owner) <= 1024):
        raise ProfileError(f"owner must be text of 1 to 1,024 characters, not {owner!r}.")
