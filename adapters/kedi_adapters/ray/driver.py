"""The owner's driver: it checks that a profile can travel, and gives each task a seat."""

import copy
from typing import Any, cast

import attrs

from kedi_actors.adapter import Adapter
from kedi_actors.bridge.host import Host
from kedi_actors.bridge.threads import run_in_thread
from kedi_actors.errors import ProfileError, describe
from kedi_actors.port import Answer, OwnerPort, Port, Setup
from kedi_adapters.ray import cluster
from kedi_adapters.ray.link import Hiring
from kedi_adapters.ray.messages import Brief
from kedi_adapters.ray.packing import pack
from kedi_adapters.ray.seat import Seat


@attrs.frozen
class RayDriver:
    hiring: Hiring
    brief: Brief

    @classmethod
    async def connect(
        cls, inner: Adapter, options: dict[str, Any], setup: Setup, host: Host
    ) -> "RayDriver":
        def prepare() -> "RayDriver":
            driver = cls(
                Hiring.of(options, setup.profile), Brief(_parcel(inner, setup), host.library)
            )
            try:
                cluster.ensure_started()
            except Exception as error:
                raise ProfileError(
                    f"Profile {setup.profile!r} needs Ray, which didn't start: {describe(error)}. "
                    "Call ray.init() yourself before the first run."
                ) from error
            return driver

        # Not charged: Ray is the process's, whichever attempt happens to need it first.
        return await run_in_thread(prepare, "starting Ray", charged=False)

    async def __call__(self, port: Port) -> Answer:
        seat: Seat = await port.keep(Seat(self.hiring, self.brief).serve)
        cast(OwnerPort, port).work_in(seat)
        return await seat.drive(port)


def _parcel(inner: Adapter, setup: Setup) -> bytes:
    inner = copy.copy(inner)
    inner._alone = None
    setup = attrs.evolve(setup, settings=dict(setup.settings))
    try:
        return pack((inner, setup))  # As one, so that tools which share an object still do.
    except Exception as error:
        raise ProfileError(
            f"Profile {setup.profile!r} can't be sent to a Ray worker, because "
            f"{_culprit(inner, setup)} can't be pickled: {describe(error)}. Name models by string, "
            "and have tools open their own clients, files and locks."
        ) from error


def _culprit(inner: Adapter, setup: Setup) -> str:
    parts = {"its model": setup.model, "one of its settings": setup.settings, "its adapter": inner}
    for name, part in (parts | {f"the tool {n!r}": b for n, b in setup.bodies.items()}).items():
        try:
            pack(part)
        except Exception:
            return name
    return "a part of it"
