"""Keeping a runtime's servers, workers and state file open for the length of a block."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import trio

from kedi_actors.actors.role import Commons
from kedi_actors.bridge.host import Host

if TYPE_CHECKING:
    from kedi_actors.actors.archive import Archive


@asynccontextmanager
@trio.lowlevel.enable_ki_protection
async def lease(commons: Commons, host: Host) -> AsyncIterator["Archive | None"]:
    await trio.lowlevel.checkpoint()
    services = commons.services(host)
    async with services.lease():
        if path := commons.state_path:
            from kedi_actors.actors.archive import Archive  # Loads cattrs and filelock.

            yield await services.get(Archive, lambda started: Archive(path).serve(started))
        else:
            yield None
