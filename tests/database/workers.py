"""Runtimes in one process that share a database as separate workers would."""

import trio

from kedi_actors import KediRuntime, Profile, RunLost, tool
from kedi_actors.testing import ScriptedModel, call


def worker(store, *profiles, **options):
    return KediRuntime(profiles, store=store, **options)


def shared_of(runtime):
    [shared] = runtime._state.stored.values()
    return shared


async def die(runtime):
    """Nothing more is written. Its lock has gone by the time that its scopes have closed."""
    shared = shared_of(runtime)
    await shared.flush()
    for held in list(shared.holding):
        shared.let_go(held, RunLost("killed"))
        shared.store().drop(held.id)
    if runtime._state.database.name.startswith("postgresql://"):
        # The server would notice a closed connection only in its own time.
        await shared.store().use(lambda t: t.db.execute("SELECT pg_advisory_unlock_all()"))


async def until(holds):
    while not holds():  # noqa: ASYNC110
        await trio.sleep(0.005)


def by_results(*steps):
    """A model that keeps no state: it plays the step for the number of results that it's shown."""
    return ScriptedModel(lambda request: _play(steps[len(request.results)], request))


def _play(step, request):
    return step(request) if callable(step) else step


def report(request):
    return " | ".join(result.text for result in request.results)


class Bank:
    """`pay` has its effect at once, and returns when the bank is `open`."""

    def __init__(self, is_open=False):
        self.paid, self.open = [], trio.Event()
        if is_open:
            self.open.set()

        @tool(library="trio")
        async def pay(amount: int):
            self.paid.append(amount)
            await self.open.wait()
            return f"paid {amount}"

        self.pay = pay

    def payer(self, name="payer", approval="allow", **options):
        model = by_results(call("pay", amount=5), report)
        return Profile(name, model=model, tools=[self.pay], approval=approval, **options)
