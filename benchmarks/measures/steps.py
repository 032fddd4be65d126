"""The client's CPU for a step over HTTP, in milliseconds and in all of its threads."""

from collections import Counter
from time import process_time

import anyio

from benchmarks.steps import script

WINDOW = 8


async def conversation(client, protocol, stream, steps):
    """The mean of steps 2 to 9, and of the last 8. A step lasts from one tool call to the next."""
    client.fetched.clear()
    await _converse(client, protocol, stream, steps, agents=1)
    numbers, times = zip(*client.fetched, strict=True)
    assert numbers == (*range(1, steps + 1),), numbers
    window = min(WINDOW, steps - 1)
    return {
        "start": (times[window] - times[0]) / window * 1000,
        "end": (times[-1] - times[-1 - window]) / window * 1000,
    }


async def crowd(client, agents, steps):
    """All the CPU of many conversations at once, over their requests, which includes the last."""
    client.fetched.clear()
    client.agent("chat")
    began = process_time()
    async with anyio.create_task_group() as group:
        for _ in range(agents):
            group.start_soon(_converse, client, "chat", False, steps, agents)
    spent = process_time() - began
    fetched = Counter(number for number, _ in client.fetched)
    assert fetched == dict.fromkeys(range(1, steps + 1), agents), fetched
    return spent / agents / (steps + 1) * 1000


async def _converse(client, protocol, stream, steps, agents):
    agent, task = client.agent(protocol), script.task(steps, agents)
    if stream:
        heard = []
        await client.stream(agent, task, heard.append)
        assert "".join(heard) == script.REMARK * steps + script.answer(steps), heard
    else:
        answer = await client.run(agent, task)
        assert answer == script.answer(steps), answer
