"""The trees and the sessions that `chaos` runs, and the worker process that runs them.

Each task's text is its path, such as "17-0/mid/1". Models decide from the history alone. All that
happens is appended to one file, the journal, which a kill can't take back.
"""

import collections
import itertools
import json
import os
import random
import secrets
import time
from contextlib import suppress
from functools import partial

import trio

from kedi_actors import (
    ApprovalDecision,
    KediRuntime,
    Profile,
    RunLost,
    ScopeClosed,
    StateError,
    SubagentUsageLimits,
    tool,
)
from kedi_actors.runtime import commits
from kedi_actors.store import postgres
from kedi_actors.store.records import _HARMLESS
from kedi_actors.testing import ScriptedModel, call

PATHS = ("", "/mid", "/mid/1", "/mid/2", "/flow", "/flow/1", "/flow/2", "/flow/3")
DEFERRED = "/2:2"
"""How the keys end of the payments that wait for a decision."""
WORKFLOW = """
import asyncio
pair = await asyncio.gather(leaf(task="{0}/1"), leaf(task="{0}/2"))
[each["task_summary"] for each in [*pair, await leaf(task="{0}/3")]]
"""


def note(folder, *event):
    with (folder / "journal").open("ab", buffering=0) as journal:
        journal.write(json.dumps([os.getpid(), *event]).encode() + b"\n")


def _plan(role, path, results):
    """Its batches of calls. Each is asked for only when those before it have results."""

    def pay(key):
        return "pay", {"key": f"{path}:{key}"}

    def delegate(to, name, **how):
        return "delegate_task", {"subagent": to, "task": f"{path}/{name}", **how}

    if role == "leaf":
        yield [("look", {}), pay(1), pay(2)]
    elif role == "flow":
        yield [("run_workflow", {"code": WORKFLOW.format(path)})]
    elif role == "mid":
        yield [("send_parent_message", {"message": f"From {path}."}), pay(1)]
        yield [delegate("leaf", 1), delegate("leaf", 2)]
    else:
        yield [delegate("mid", "mid", background=True)]
        mid = next(json.loads(text)["run_id"] for text in results if "run_id" in text)
        yield [pay(1), ("send_subagent_input", {"task_id": mid, "message": f"From {path}."})]
        yield [delegate("flow", "flow")]
        for tries in itertools.count():
            if any(f"Done {path}/mid." in text for text in results):
                break
            assert tries < 10, results
            yield [("wait_subagent", {"run_id": mid, "timeout": 500 + tries})]
        yield [pay(2)]


def respond(folder, role, make_call, request):
    """It asks again for a call that it's told never began, and for no other."""
    items = request.items if hasattr(request, "items") else request.messages
    path, results = request.user_texts[0].split()[0], [each.text for each in request.results]
    note(folder, "saw", path, results)
    calls = [json.loads(each.text) for each in items if each.kind == "call"]
    made = [
        {key: value for key, value in arguments.items() if key != "nonce"}
        for arguments, text in zip(calls, results, strict=True)
        if _HARMLESS not in text
    ]
    for batch in _plan(role, path, results):
        if left := [(name, arguments) for name, arguments in batch if arguments not in made]:
            nonce = {"nonce": secrets.token_hex(4)}  # So that no two replies can pass for one.
            return [
                make_call(name, **how, **(nonce if name == "pay" else {})) for name, how in left
            ]
    return f"Done {path}."


def chat(request):
    """Each turn pays once for what it has last been told, and then answers."""
    if [each for each in request.messages if each.kind in ("user", "call")][-1].kind == "call":
        return "Paid."
    return call("pay", key=f"chat:{(nonce := secrets.token_hex(8))}", nonce=nonce)


def _defer_some(request):
    is_deferred = request.arguments.get("key", "").endswith(DEFERRED)
    return ApprovalDecision.defer() if is_deferred else ApprovalDecision.allow()


def profiles(folder, is_direct=False):
    @tool(library="trio")
    async def pay(key: str, nonce: str):
        note(folder, "paid", key, nonce)
        await trio.sleep(random.uniform(0, 0.02))
        return f"paid {key} {nonce}"

    @tool(library="trio", risk="read_only")
    async def look():
        await trio.sleep(random.uniform(0, 0.02))
        return f"seen by {os.getpid()}"

    def profile(role, approval="allow", **options):
        model = ScriptedModel(partial(respond, folder, role, call))
        if is_direct and role in ("top", "mid"):
            model = "openai-chat:strict"
        return Profile(role, instructions=f"<{role}>", model=model, approval=approval, **options)

    return [
        profile("top", tools=[pay, look], subagents=["mid", "flow"]),
        profile("mid", tools=[pay, look], subagents=["leaf"]),
        profile("flow", subagents=["leaf"], workflow="dynamic"),
        profile("leaf", _defer_some, tools=[pay, look]),
        Profile("chat", model=ScriptedModel(chat), tools=[pay], approval="allow"),
    ]


async def talk(agents, folder):
    """All workers use the same session, whichever holds it, and move to a new one now and then."""
    full = collections.Counter()
    while not (folder / "enough").exists():
        period, message = time.time() // 5, f"Say {secrets.token_hex(8)}."
        key = f"chat {period} {full[period]}"
        with suppress(RunLost, ScopeClosed, StateError):  # It was paused, and has lost the session.
            session, interrupt = await agents.session("chat", key=key), random.random() < 0.5
            if len(session.transcript) > 30:  # Or messages could keep a turn going until its cap.
                full[period] += 1
                continue
            if not (receipt := await session.send(message, interrupt=interrupt)).reason:
                note(folder, "said", key, message, receipt.status)
            if random.random() < 0.5:  # Otherwise the next message may meet this one's turn.
                with trio.move_on_after(0.2):
                    note(folder, "collected", (await session.reply()).run_id, session.status)
                await trio.sleep(random.uniform(0, 0.5))


def work(store, folder, environment, owner, at_once, silence, seed):
    """Take over what is lost, and start new trees until the file "enough" appears."""
    os.environ.update(environment)
    postgres.SILENCE_SECONDS = silence
    commits.STOP_SECONDS = 60  # Or a slow commit and a kill would give an answer twice.
    random.seed(seed)
    runtime = KediRuntime(
        profiles(folder, bool(environment)),
        store=store,
        subagent_timeout=None,
        # A restart renews no limit, and may cost a request.
        subagent_usage_limits=SubagentUsageLimits(request_limit=None, tool_calls_limit=None),
    )

    numbers = itertools.count()

    async def start_trees(agents):
        while not (folder / "enough").exists():
            if at_once <= sum(each.status in ("pending", "running") for each in agents.tasks()):
                await trio.sleep(0.03)
                continue
            with suppress(RunLost):  # It was paused for so long that the tree is another's now.
                job = await agents.start("top", path := f"{os.getpid()}-{next(numbers)}")
                note(folder, "started", path, job.run_id)
                await trio.sleep(random.uniform(0, 0.05))
                if not (await job.send("From its worker.")).reason:
                    note(folder, "acknowledged", path, "From its worker.")

    async def main():
        note(folder, "up")
        async with runtime.subagents(owner=owner, recover=True) as agents:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(talk, agents, folder)
                nursery.start_soon(start_trees, agents)
            note(folder, "quiet", os.getpid())
            await trio.sleep_forever()

    while True:
        try:
            trio.run(main)
        except* StateError as error:  # A pause may come while the store is being opened.
            note(folder, "failed", repr(error))
