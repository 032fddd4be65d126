"""Another adapter, and a profile's tools, run in a Ray actor.

    the owner                                       the worker
    driver ── seat ── remote_attempt ── link ═══ actor ── session ── proxy_port ── the adapter

A task has one `seat`, which has one worker at a time. The two sides exchange `messages` in order,
so whatever the worker did before it says `Stopped` has reached the owner by then.
"""

from typing import Any

from kedi_actors import ProfileError
from kedi_actors.adapter import (
    Adapter,
    AgentAdapter,
    LazyAdapter,
    ModelName,
    Setup,
    Turn,
)
from kedi_adapters.a2a import A2AAdapter

# Each would let a worker outlive its task, serve two, or repeat a tool call.
_RESERVED = {
    "allow_out_of_order_execution",
    "concurrency_groups",
    "get_if_exists",
    "lifetime",
    "max_concurrency",
    "max_pending_calls",
    "max_restarts",
    "max_task_retries",
    "name",
}


class RayAdapter(AgentAdapter):
    """Runs `adapter` and the profile's tools in a Ray actor, one for each task.

    `actor_options` are Ray's own, such as `num_cpus`, `resources` and `runtime_env`. It uses the
    Ray that the application has started, or else starts one on this machine.
    """

    name = extra = "ray"
    library = "trio"

    def __init__(self, adapter: Adapter | LazyAdapter, **actor_options: Any) -> None:
        inner: object = adapter.resolve() if isinstance(adapter, LazyAdapter) else adapter
        if not isinstance(inner, Adapter) or isinstance(inner, RayAdapter):
            raise ProfileError(
                f"RayAdapter takes the adapter to run in the worker, not {inner!r}. "
                "Write RayAdapter(PydanticAdapter())."
            )
        if isinstance(inner, A2AAdapter):
            raise ProfileError(
                "An A2A agent runs elsewhere already, and killing a worker wouldn't stop it. "
                "Use the A2AAdapter without RayAdapter."
            )
        if reserved := _RESERVED & actor_options.keys():
            raise ProfileError(
                f"A worker lives and dies with its task, so {min(reserved)} can't be set. Drop it."
            )
        super().__init__(inner.model)
        self._inner, self._options = inner, actor_options
        self.name = f"ray:{inner.name}"
        self.capabilities = inner.capabilities
        self.takes_model, self.has_shell = inner.takes_model, inner.has_shell

    @property
    def format(self) -> str:
        return self._inner.format

    def identify(self, model: object) -> ModelName | None:
        return self._inner.identify(model)

    def max_tools(self, model: object) -> int | None:
        return self._inner.max_tools(model)

    # The owner holds resume state pickled, so it loads the inner SDK only for a state file.

    async def connect(self, setup: Setup) -> Any:
        await self.load("kedi_adapters.ray.driver")
        from kedi_adapters.ray.driver import RayDriver

        return await RayDriver.connect(self._inner, self._options, setup)

    async def run(self, turn: Turn) -> None:
        await turn.connection.run(turn)
