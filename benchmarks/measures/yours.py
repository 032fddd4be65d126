"""The interrupt, on a model that the harness doesn't play."""

from contextlib import contextmanager
from time import perf_counter

import anyio

from benchmarks.probe import REDIRECT
from kedi_actors import AgentInputEvent
from kedi_actors.observe.events import listeners

TASK = "Call the park tool once, now."


class Deliveries:
    """Listens where events are emitted, because an observer would hear of them in batches."""

    tools = False

    def __init__(self):
        self.at, self.redirect_settled = {}, anyio.Event()

    @contextmanager
    def listening(self):
        token = listeners.set((self,))
        try:
            yield self
        finally:
            listeners.reset(token)

    def offer(self, events):
        match events[0]:
            case AgentInputEvent(state="delivered" | "undelivered", revision=1) as event:
                self.at[event.state] = perf_counter()
                self.redirect_settled.set()


async def interrupt(contender):
    """It ends as a request leaves with the message."""
    with Deliveries().listening() as deliveries:
        async with contender.scope() as scope:
            job = await contender.start(scope, TASK)
            async with anyio.create_task_group() as group:
                group.start_soon(_must_not_end, job)
                await contender.probe.until_parked(1)
                began = perf_counter()
                receipt = await job.send(REDIRECT, interrupt=True)
                if receipt.status == "rejected":
                    raise RuntimeError(f"The interrupt was rejected: {receipt.reason}.")
                group.cancel_scope.cancel()
            await deliveries.redirect_settled.wait()
            if "delivered" not in deliveries.at:
                await job.wait()  # Raises the reason.
            return (deliveries.at["delivered"] - began) * 1000


async def _must_not_end(job):
    result = await job.wait()
    raise RuntimeError(f"The model answered without calling the tool: {result.output!r:.200}")
