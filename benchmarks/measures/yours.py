"""The interrupt, on a model that the harness doesn't play."""

from time import perf_counter

import anyio

from benchmarks.probe import REDIRECT
from kedi_actors import AgentEventChannel, AgentInputEvent, observe_agent_events

TASK = "Call the park tool once, now."


async def interrupt(contender):
    """It ends when an observer hears that a request is leaving with the message."""
    events = AgentEventChannel()
    async with observe_agent_events(events), contender.scope() as scope:
        job = await contender.start(scope, TASK)
        async with anyio.create_task_group() as group:
            group.start_soon(_must_not_end, job)
            await contender.probe.until_parked(1)
            began = perf_counter()
            receipt = await job.send(REDIRECT, interrupt=True)
            if receipt.status == "rejected":
                raise RuntimeError(f"The interrupt was rejected: {receipt.reason}.")
            group.cancel_scope.cancel()
        async for event in events:
            if isinstance(event, AgentInputEvent) and event.message_id == receipt.message_id:
                if event.state == "delivered":
                    return (perf_counter() - began) * 1000
                if event.state == "undelivered":
                    break
        await job.wait()  # Raises the reason.
        raise RuntimeError("The message was never delivered.")


async def _must_not_end(job):
    result = await job.wait()
    raise RuntimeError(f"The model answered without calling the tool: {result.output!r:.200}")
