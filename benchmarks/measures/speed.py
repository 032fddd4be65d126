"""The timings, in milliseconds. Each takes one sample, and then checks that the work was done."""

from time import perf_counter

from benchmarks.probe import ANSWER, REDIRECT, TASK


async def interrupt(contender):
    """Every sample has a fresh child, so the replacement's history is always the same length."""
    probe = contender.probe
    async with contender.scope() as scope:
        [job] = await park(contender, scope, 1)
        probe.script = probe.answering
        began = perf_counter()
        await contender.interrupt(job, REDIRECT)
        assert ANSWER in await contender.wait(job)
    request = probe.read_request()
    assert request.says(TASK) and request.says(REDIRECT) and len(request.calls) == 1, request
    await probe.until_parked(0)
    return (probe.requested_at - began) * 1000


async def delegation(contender):
    contender.probe.script = contender.probe.answering
    began = perf_counter()
    answer = await contender.delegate(TASK)
    elapsed = perf_counter() - began
    assert ANSWER in answer, answer
    return elapsed * 1000


async def result(contender):
    contender.probe.script = contender.probe.answering
    async with contender.scope() as scope:
        began = perf_counter()
        answer = await contender.wait(await contender.start(scope, TASK))
        elapsed = perf_counter() - began
    assert ANSWER in answer, answer
    return elapsed * 1000


async def cancel(contender, children):
    """It ends when the library has joined the children and their tools have ended."""
    async with contender.scope() as scope:
        await park(contender, scope, children)
        began = perf_counter()
    joined = perf_counter()
    await contender.probe.until_parked(0)
    return (max(joined, contender.probe.unparked_at) - began) * 1000


async def park(contender, scope, count):
    """Start children, and return them once each is parked in its tool."""
    probe = contender.probe
    probe.script = probe.parking
    expected = probe.parked + count
    jobs = [await contender.start(scope, TASK) for _ in range(count)]
    await probe.until_parked(expected)
    return jobs
