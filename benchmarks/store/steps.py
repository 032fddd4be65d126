"""The CPU for a stored step: one request to an instant model, and one call of an effectful tool.

Ours is `direct` with its defaults. LangGraph's is `create_agent` with an async saver and
`durability="sync"`, so both commit a call before it runs and its result before the next request.
Both use SQLite in WAL mode with `synchronous = FULL`, and the same PostgreSQL server.
"""

import asyncio
import secrets
import sqlite3
import time
from contextlib import asynccontextmanager, closing

import psycopg
import trio
from langchain.agents import create_agent
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks.contenders import chat_model, function_model
from benchmarks.contenders.kedi_pydantic import as_if_on_trio
from benchmarks.probe import ANSWER, TASK, Probe
from kedi_actors import KediRuntime, Profile, SubagentUsageLimits

SQLITE = "sqlite:///"


class Conversation:
    """At each request it notes the CPU that all the threads of this process have used."""

    def __init__(self, steps):
        self.steps, self.paid, self.clock = steps, 0, []
        self.probe = Probe("asyncio")
        self.probe.script = self._reply

    def _reply(self, read):
        self.clock.append(time.process_time())
        return [self.probe.call("pay", amount=5)] if self.paid < self.steps else ANSWER

    async def pay(self, amount: int) -> str:
        """Pay an invoice."""
        self.paid += 1
        return f"Paid {amount}. " + "x" * 200

    def milliseconds(self, first, last):
        assert len(self.clock) == self.paid + 1 == self.steps + 1
        return (self.clock[last] - self.clock[first]) / (last - first) * 1000


def kedi(store, talk):
    most = talk.steps + 10
    profile = Profile(
        "payer",
        model=function_model.child_model(talk.probe),
        tools=[talk.pay],
        approval="allow",
        limits=SubagentUsageLimits(request_limit=most, tool_calls_limit=most),
    )

    async def run():
        return (await KediRuntime([profile], store=store).run("payer", TASK, owner="ann")).output

    assert trio.run(run) == ANSWER


def kedi_trio(store, talk):
    with as_if_on_trio():
        kedi(store, talk)


def opening(store):
    """The CPU, in milliseconds, to open a scope for the owner whose runs `kedi` stores."""

    async def run():
        async with KediRuntime([Profile("payer", model="offline")], store=store) as runtime:
            began = time.process_time()
            async with runtime.subagents(owner="ann") as agents:
                assert agents.tasks()
                return (time.process_time() - began) * 1000

    return trio.run(run)


def langgraph(store, talk):
    async def run():
        async with _saver(store) as saver:
            graph = create_agent(chat_model.child_model(talk.probe), [talk.pay], checkpointer=saver)
            config = {"thread_id": secrets.token_hex(8), "recursion_limit": 2 * talk.steps + 10}
            durability = "sync" if saver else None
            state = await graph.ainvoke({"messages": [TASK]}, config, durability=durability)
            return state["messages"][-1].content

    assert asyncio.run(run()) == ANSWER


@asynccontextmanager
async def _saver(store):
    if store is None:
        yield None
    elif store.startswith(SQLITE):
        async with AsyncSqliteSaver.from_conn_string(store.removeprefix(SQLITE)) as saver:
            await saver.conn.execute("PRAGMA synchronous = FULL")
            yield saver
    else:
        async with AsyncPostgresSaver.from_conn_string(store) as saver:
            await saver.setup()
            yield saver


def fill(store, contender, runs, of_one_owner=False):
    """Store one real run, and copy its rows under random keys until there are that many."""
    contender(store, Conversation(0))
    is_sqlite = store.startswith(SQLITE)
    if contender is kedi:
        tables = ["kedi_conversations", "kedi_entries", "kedi_runs"]
        keys = ("id", "tree", "conversation", *(() if of_one_owner else ("owner", "place")))
    else:
        others = ["writes"] if is_sqlite else ["checkpoint_writes", "checkpoint_blobs"]
        tables, keys = ["checkpoints", *others], ("thread_id",)
    raw = sqlite3.connect(store.removeprefix(SQLITE)) if is_sqlite else psycopg.connect(store)
    with closing(raw) as db:
        prefixes = ", ".join(f"('{secrets.token_hex(6)}')" for _ in range(runs - 1))
        db.execute("CREATE TEMPORARY TABLE copies (prefix TEXT)")
        db.execute(f"INSERT INTO copies VALUES {prefixes}")
        for table in tables:
            names = [each[0] for each in db.execute(f"SELECT * FROM {table}").description]
            values = ", ".join(f"prefix || {name}" if name in keys else name for name in names)
            db.execute(f"INSERT INTO {table} SELECT {values} FROM copies, {table} ORDER BY 1")
        db.commit()
        if not is_sqlite:
            db.execute("ANALYZE")  # As autovacuum would have done by the time a store is this big.
            db.commit()
