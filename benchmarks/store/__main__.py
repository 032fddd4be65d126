"""uv run --group peers python -m benchmarks.store"""

import argparse
import collections
import gc
import itertools
import random
import statistics
import tempfile
import time

import psutil
import psycopg
import trio

from benchmarks import environment
from benchmarks.store import steering
from benchmarks.store.steps import SQLITE, Conversation, fill, kedi, kedi_trio, langgraph, opening
from kedi_actors.store.postgres import RESTART_SECONDS
from tests.database.postgres import Postgres

WARM_UP, WINDOW, LONG = 5, 30, 200
"""In steps."""
DATABASES = ("SQLite", "PostgreSQL")


def steps(options, new_store, server, figures):
    cases = list(itertools.product((kedi, kedi_trio, langgraph), ("no store", *DATABASES)))
    full = {case: new_store(case[1]) for case in itertools.product((kedi, langgraph), DATABASES)}
    for (contender, _), store in full.items():
        fill(store, contender, options.runs)
    for _ in range(options.rounds):
        for contender, database in random.sample(cases, len(cases)):
            name = f"{contender.__name__}, {database}: CPU for a step"
            gc.collect()
            contender(new_store(database), talk := Conversation(LONG))
            figures[f"{name}, early"].append(talk.milliseconds(WARM_UP, WARM_UP + WINDOW))
            figures[f"{name}, late"].append(talk.milliseconds(LONG - WINDOW, LONG))
            if store := full.get((kedi if contender is kedi_trio else contender, database)):
                gc.collect()
                contender(store, talk := Conversation(WARM_UP + WINDOW))
                figures[f"{name}, full store"].append(talk.milliseconds(WARM_UP, talk.steps))


def history(options, new_store, server, figures):
    for database, runs in itertools.product(DATABASES, (options.runs // 10, options.runs)):
        fill(store := new_store(database), kedi, runs, of_one_owner=True)
        name = f"{database}: CPU to open a scope, {runs:,} runs"
        figures[name] = [opening(store) for _ in range(options.rounds)]


def load(options, new_store, server, figures):
    """What a step costs the server, when no commit is shared with another run."""
    store, postmaster = new_store("PostgreSQL"), psutil.Process(server.process.pid)

    def used(db):
        time.sleep(0.5)  # For the run's backends to exit, and count as the postmaster's children.
        cpu = sum(sum(each.cpu_times()[:4]) for each in [postmaster, *postmaster.children()])
        query = "SELECT pg_current_wal_lsn() - '0/0', txid_current(), pg_database_size(%s)"
        log, commits, size = db.execute(query, [db.info.dbname]).fetchone()
        return {"CPU": cpu * 1000, "KiB of log": log / 1024, "commits": commits, "KiB": size / 1024}

    kedi(store, Conversation(1))
    with psycopg.connect(store, autocommit=True) as db:
        for _ in range(options.rounds):
            before = used(db)
            kedi(store, Conversation(LONG))
            for what, after in used(db).items():
                figures[f"Server, for a step: {what}"].append(float(after - before[what]) / LONG)


def interrupts(options, new_store, server, figures):
    stores = [(database, new_store(database)) for database in ("no store", *DATABASES)]
    for _ in range(options.rounds):
        for database, store in random.sample(stores, len(stores)):
            for cancelled, requested in trio.run(steering.local, store, 20):
                figures[f"{database}: local interrupt, to the tool's end"].append(cancelled)
                figures[f"{database}: local interrupt, to the request"].append(requested)
            if store:
                redirects, takeover = trio.run(steering.remote, store, 20)
                figures[f"{database}: redirect from another process"] += redirects
                figures[f"{database}: takeover"].append(takeover)


def main():
    parts = {part.__name__: part for part in (steps, history, load, interrupts)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.store")
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--runs", type=int, default=100_000, help="in a full store")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Postgres() as server:
        environment.scrub(folder)
        environment.quieten()
        time.sleep(RESTART_SECONDS)  # Until then, no holder counts as dead.
        files = (f"{SQLITE}{folder}/{number}.db" for number in itertools.count())
        makers = {
            "no store": lambda: None,
            "SQLite": files.__next__,
            "PostgreSQL": server.new_store,
        }
        print(f"{'Times are in ms':56}  median   least    most  samples")
        for part in [parts[options.only]] if options.only else parts.values():
            figures = collections.defaultdict(list)
            part(options, lambda database: makers[database](), server, figures)
            for name, samples in sorted(figures.items()):
                row = statistics.median(samples), min(samples), max(samples)
                print(f"{name:56}", *(f"{each:7.2f}" for each in row), f"{len(samples):8}")


main()
