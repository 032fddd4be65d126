"""Kill and pause real worker processes at random, and then check the store against their journal.

    python -m tests.database.chaos sqlite --kills 200 --owner ann
    python -m tests.database.chaos sqlite --kills 30 --owner ann --direct
    python -m tests.database.chaos postgres --workers 4 --trees 200 --kills 20 --pauses 20 \\
        --steps 200

The seed settles each choice, but not how far a worker has got by then.

Each restart costs a run the request that it had in flight, and a run ends at 50. So a request that
is made again isn't counted among a worker's `--steps`. Otherwise a dozen recovered runs would use
those up at once, and one worker after another would be killed before it had stored a reply.
"""

import argparse
import collections
import json
import multiprocessing
import os
import random
import signal
import tempfile
import time
from contextlib import ExitStack, suppress
from functools import partial
from operator import contains
from pathlib import Path

import trio

from kedi_actors import ApprovalDecision, KediRuntime, StateError
from kedi_actors.store.location import database_at
from kedi_actors.store.tables import Tables
from kedi_actors.transcript import Input, Reply, ToolResult
from tests.database.chaos_tree import DEFERRED, PATHS, note, profiles, respond, work
from tests.database.postgres import Postgres
from tests.model_server import Call, ModelServer

SILENCE_SECONDS = 2
MESSAGES = 5
"""To each tree from afar. Every one may cost its top a request."""
PRELOAD = (
    "kedi_actors.runtime.shared.takeover",
    "kedi_actors.store.location",
    "kedi_actors.tools.delegation",
    "kedi_actors.tools.workflow.tool",
    "tests.database.chaos_tree",
    "tests.model_server",
)
PRELOAD_DIRECT = (
    "kedi_adapters.pydantic.direct",
    "pydantic_ai.models.openai",
    "genai_prices.data",
)


class Trial:
    def __init__(self, store, folder, environment, sizes):
        self.store, self.folder, self.environment, self.sizes = store, folder, environment, sizes
        self.random = random.Random(sizes.seed)
        self.events, self._read = collections.defaultdict(list), 0
        self.done, self.steps = collections.Counter(), collections.Counter()
        self._requests, self._pids = set(), set()
        # Forked, as under a server that preloads its application. It's also far quicker.
        self.forks = multiprocessing.get_context("forkserver")
        self.forks.set_forkserver_preload([*PRELOAD, *(PRELOAD_DIRECT if environment else ())])
        (folder / "journal").touch()

    def journal(self, kind):
        with (self.folder / "journal").open("rb") as file:
            file.seek(self._read)
            for line in (each for each in file.readlines() if each.endswith(b"\n")):
                pid, what, *event = json.loads(line)
                request = (event[0], len(event[1])) if what == "saw" else None
                self.steps[pid] += request is None or request not in self._requests
                self._requests.add(request)
                self.events[what].append(tuple(event))
                self._read += len(line)
        return self.events[kind]

    def read(self, work):
        connection = database_at(self.store).connection(1)
        try:
            with connection.transaction(writes=False) as db:
                return work(Tables(db, 1))
        finally:
            connection.close()

    async def run(self):
        runtime = KediRuntime(profiles(self.folder), store=self.store)
        async with trio.open_nursery() as nursery:
            for _ in range(self.sizes.workers):
                nursery.start_soon(self.torment)
            nursery.start_soon(self.send_messages, runtime, random.Random(self.sizes.seed))
            nursery.start_soon(self.decide, runtime, random.Random(self.sizes.seed))
            await self.until(self.has_had_enough)
            (self.folder / "enough").touch()
            unfinished = "SELECT id FROM kedi_conversations WHERE unfinished = 1"
            with trio.move_on_after(self.sizes.patience):
                await self.until(lambda: self._pids <= {pid for (pid,) in self.journal("quiet")})
                await self.until(lambda: not self.read(lambda t: t.db.execute(unfinished)))
            nursery.cancel_scope.cancel()

    async def until(self, holds, every=0.2):
        while not holds():  # noqa: ASYNC110
            await trio.sleep(every)

    def left(self):
        return [how for how in ("kills", "pauses") if self.done[how] < getattr(self.sizes, how)]

    def has_had_enough(self):
        return not self.left() and len(self.journal("started")) >= self.sizes.trees

    async def torment(self):
        """Keep one worker going, through one death after another."""
        while True:
            sizes, seed = self.sizes, self.random.random()
            how = self.environment, sizes.owner, sizes.at_once, SILENCE_SECONDS, seed
            worker = self.forks.Process(target=work, args=(self.store, self.folder, *how))
            worker.start()
            self._pids.add(worker.pid)
            try:
                await self.see_out(worker)
            finally:
                worker.kill()
                worker.join()
                self._pids.remove(worker.pid)

    async def see_out(self, worker):
        def has_taken(steps):
            assert worker.is_alive(), "A worker has ended by itself."
            return self.journal("up") and self.steps[worker.pid] >= steps

        while True:
            # Counted in steps, so that a busy machine gets as far as an idle one.
            steps = self.steps[worker.pid] + self.random.randint(1, self.sizes.steps)
            await self.until(partial(has_taken, steps), 0.01)
            await trio.sleep(self.random.uniform(0, 0.05))
            if self.has_had_enough():
                continue
            how = self.random.choice(self.left() or list(self.done))
            self.done[how] += 1
            if how == "kills":
                return
            # The first, and one in three, outlast PostgreSQL's patience.
            is_long = self.done[how] % 3 == 1
            os.kill(worker.pid, signal.SIGSTOP)
            await trio.sleep(SILENCE_SECONDS + 1 if is_long else self.random.uniform(0, 1))
            os.kill(worker.pid, signal.SIGCONT)

    async def send_messages(self, runtime, choices):
        sent = collections.Counter()
        await self.until(lambda: self.journal("started"))
        async with runtime.subagents(owner=self.sizes.owner) as agents:
            while not self.has_had_enough():
                path, run_id = choices.choice(self.journal("started")[-3:])
                message = f"From afar, {choices.random()}."
                sent[path] += 1
                with suppress(StateError):
                    job = await agents.attach(run_id)
                    if sent[path] <= MESSAGES and not (await job.send(message)).reason:
                        note(self.folder, "acknowledged", path, message)
                await trio.sleep(0.3)

    async def decide(self, runtime, choices):
        """Allow each deferred payment, or else withdraw it by redirecting its run."""

        async def redirect(request):
            path, message = request.arguments["key"].partition(":")[0], f"No, {choices.random()}."
            note(self.folder, "redirecting", path)
            async with runtime.subagents(parent=request.path[-2], owner=self.sizes.owner) as above:
                job = await above.attach(request.run_id)
                if not (await job.send(message, interrupt=True)).reason:
                    note(self.folder, "acknowledged", path, message)
                    note(self.folder, "withdrawn", request.arguments["nonce"])

        async def allow(request):
            note(self.folder, "allowing", request.arguments["nonce"])
            await request.resolve(ApprovalDecision.allow())
            note(self.folder, "allowed", request.arguments["nonce"])

        await self.until(lambda: self.journal("started"))
        async with runtime.subagents(owner=self.sizes.owner) as agents:
            while True:
                with suppress(StateError):
                    for request in await agents.approvals():
                        await choices.choice([allow, allow, redirect])(request)
                await trio.sleep(0.1)

    def check_sessions(self, records):
        said, collected = self.journal("said"), self.journal("collected")
        inputs = [(r.sharing.session_key, e) for r in records for e in r.entries]
        heard = collections.Counter((k, e.text) for k, e in inputs if isinstance(e, Input))
        assert not (astray := [each for each in said if heard[each[:2]] != 1]), astray
        turns = [run for record in records for run in record.runs]
        assert not (failed := [run for run in turns if run.status != "completed"]), failed
        owed = [run.run_id for each in records for run in each.uncollected()]
        # A worker that is paused, by us or by the machine, may give one as it loses the session.
        taken = owed + [key for key, status in collected if status != "closed"]
        assert len(taken) - len(set(taken)) <= self.done["pauses"], "An answer was given twice."
        # At each death, every worker may have taken an answer that it hasn't noted or put back.
        dropped = len(turns) - len({*owed, *(key for key, _ in collected)})
        assert dropped <= (self.done.total() + 1) * self.sizes.workers, "Answers were lost."
        return {
            "session messages": len(said),
            "session redirects": sum(status == "interrupt_requested" for *_, status in said),
            "turns": len(turns),
            "answers that died with their reader": dropped,
        }

    def check_approvals(self):
        paid = {nonce for key, nonce in self.journal("paid") if key.endswith(DEFERRED)}
        allowing, allowed, withdrawn = (
            [nonce for (nonce,) in self.journal(kind)]
            for kind in ("allowing", "allowed", "withdrawn")
        )
        assert paid <= set(allowing), "A deferred call ran with no decision."
        assert len(allowed) == len(set(allowed)), "A decision was lost, and asked for again."
        assert not set(withdrawn) & {*paid, *allowed}, "A redirect didn't withdraw an approval."
        return {"approvals": len(allowed), "withdrawn by a redirect": len(withdrawn)}

    def check(self):
        stored = self.read(lambda tables: [tables.find(key) for key in tables.all_ids()])
        sessions = [each for each in stored if each.subagent == "chat"]
        records = [each for each in stored if each.subagent != "chat"]
        assert self.done["pauses"] or not self.journal("failed"), self.journal("failed")
        by_path = {}
        for record in records:
            assert [run.status for run in record.runs] == ["completed"], record
            assert by_path.setdefault(record.entries[0].text, record) is record, "Started twice."
        tops = {path.partition("/")[0] for path in by_path}
        assert tops >= {path for path, _ in self.journal("started")}
        assert set(by_path) == {top + below for top in tops for below in PATHS}
        by_path |= {each.id: each for each in sessions}
        redirected = {path for (path,) in self.journal("redirecting")}

        def of(path, kind):
            return [each for each in by_path[path].entries if isinstance(each, kind)]

        def results(path):
            found = {each.call_id: each for each in of(path, ToolResult)}
            return [(call, found[call.id]) for reply in of(path, Reply) for call in reply.calls]

        # A model is shown only what is committed. If two workers had gone on, these would differ.
        for path, seen in self.journal("saw"):
            stored = [result.text for _, result in results(path)]
            assert len(seen) <= len(stored) and all(map(contains, seen, stored)), (seen, stored)

        paid, acknowledged, unknown = self.journal("paid"), list(self.journal("acknowledged")), 0
        assert len(dict(paid)) == len(paid), "An effect has happened twice."
        unexplained = set(paid)
        for path in by_path:
            for call, result in results(path):
                if call.name == "pay" and result.status != "not_started":
                    effect = call.arguments["key"], call.arguments["nonce"]
                    assert result.status == "cut_off" or effect in unexplained, result
                    unexplained.discard(effect)
                    unknown += result.status == "cut_off"
                elif call.name.startswith("send_") and result.status == "completed":
                    to = f"{path}/mid" if path in tops else path.partition("/")[0]
                    if "rejected" not in result.text:
                        acknowledged.append((to, call.arguments["message"]))
                elif not call.name.startswith("send_") and result.status != "not_started":
                    assert result.status == "completed" or path in redirected, (path, result)
        assert not unexplained, f"These effects were never recorded: {unexplained}"
        for path, message in acknowledged:
            assert [each.text for each in of(path, Input)].count(message) == 1, (path, message)
        return {
            **self.done,
            "trees": len(tops),
            "recoveries": sum(record.runs[0].revision for record in records)
            - len(self.journal("withdrawn")),
            "effects": len(paid),
            "unknown": unknown,
            "messages": len(acknowledged),
            **self.check_approvals(),
            **self.check_sessions(sessions),
        }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("store", help='"sqlite", "postgres", or the URL of an empty database')
    for name, default, meaning in (
        ("seed", 0, "for all choices"),
        ("workers", 1, "at a time"),
        ("at-once", 2, "a worker with this many trees starts no more"),
        ("trees", 1, "at least"),
        ("kills", 1, "at least"),
        ("pauses", 0, "at least"),
        ("steps", 12, "the most that a worker notes in the journal while it's left in peace"),
        ("patience", 60.0, "seconds for the last trees to complete"),
    ):
        parser.add_argument(f"--{name}", type=type(default), default=default, help=meaning)
    parser.add_argument(
        "--owner", help="with one, each parent also reads the latest earlier children"
    )
    parser.add_argument("--direct", action="store_true", help="ask a server that checks histories")
    parser.add_argument("--folder", type=Path, help="an empty one, in which to leave the journal")
    sizes, began = parser.parse_args(), time.monotonic()
    with ExitStack() as stack:
        folder = sizes.folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        store = f"sqlite:///{folder}/agents.db" if sizes.store == "sqlite" else sizes.store
        if store == "postgres":
            store = stack.enter_context(Postgres()).settled().new_store()
        server = stack.enter_context(ModelServer())
        for role in ("top", "mid"):
            server.script(f"<{role}>", partial(respond, folder, role, Call))
        trial = Trial(store, folder, server.env if sizes.direct else {}, sizes)
        trio.run(trial.run)
        assert not server.refusals + server.errors, server.refusals + server.errors
        counts = trial.check() | {"strict requests": len(server.requests)}
    print(json.dumps(counts | {"seconds": round(time.monotonic() - began)}))


if __name__ == "__main__":
    main()
