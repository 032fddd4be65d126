"""Another adapter, and a profile's tools, run in a Ray actor."""

from typing import Any

from kedi_actors import ProfileError
from kedi_actors.adapter import (
    Adapter,
    LazyAdapter,
    Link,
    RemoteAdapter,
    Setup,
    describe,
    run_in_thread,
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


class RayAdapter(RemoteAdapter):
    """Runs `adapter` and the profile's tools in a Ray actor, one for each task.

    `actor_options` are Ray's own, such as `num_cpus`, `resources` and `runtime_env`. It uses the
    Ray that the application has started, or else starts one on this machine.
    """

    name = extra = "ray"

    def __init__(self, adapter: Adapter | LazyAdapter, **actor_options: Any) -> None:
        super().__init__(adapter)
        if isinstance(self.inner, A2AAdapter):
            raise ProfileError(
                "An A2A agent runs elsewhere already, and killing a worker wouldn't stop it. "
                "Use the A2AAdapter without RayAdapter."
            )
        if reserved := _RESERVED & actor_options.keys():
            raise ProfileError(
                f"A worker lives and dies with its task, so {min(reserved)} can't be set. Drop it."
            )
        self._options = actor_options

    async def connect(self, setup: Setup) -> bytes:
        await self.load("kedi_adapters.ray.link")
        from kedi_adapters.ray import cluster, link

        try:
            link.actors(self._options)
        except (TypeError, ValueError) as error:
            raise ProfileError(
                f"Ray refuses the actor options of profile {setup.profile!r}: {error}"
            ) from None
        packed = await super().connect(setup)
        try:
            # Not charged: Ray is the process's, whichever attempt happens to need it first.
            await run_in_thread(cluster.ensure_started, "starting Ray", charged=False)
        except Exception as error:
            raise ProfileError(
                f"Profile {setup.profile!r} needs Ray, which didn't start: {describe(error)}. "
                "Call ray.init() yourself before the first run."
            ) from error
        return packed

    async def start_worker(self) -> Link:
        from kedi_adapters.ray import link

        return await link.ActorLink.start(link.actors(self._options))

    def pack(self, value: object) -> bytes:
        from kedi_adapters.ray.packing import pack

        return pack(value)
