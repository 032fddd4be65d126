import asyncio
import threading
from collections.abc import Iterable

import pytest
import trio
from pydantic import SecretStr

from kedi_actors import ApprovalDecision, Profile, tool
from kedi_actors.testing import ScriptedModel, call
from tests.actors.tools import scripted, settle

allow, deny, edit = ApprovalDecision.allow, ApprovalDecision.deny, ApprovalDecision.edit


class Tree:
    """The profiles top, middle and leaf. Only the leaf calls `write`."""

    def __init__(self, top, middle=None, leaf=None, calls=("notes.txt",)):
        self.written = []

        @tool(risk=lambda arguments: "sensitive" if ".env" in arguments["path"] else "mutating")
        def write(path: str, times: int = 1):
            self.written.append((path, times))
            return "Written."

        def delegating(child):
            return ScriptedModel(call("delegate_task", subagent=child, task="Write."), "Done.")

        self.leaf = ScriptedModel([call("write", path=path) for path in calls], "Done.")
        self.runtime = scripted(
            Profile("top", approval=top, subagents=["middle"], model=delegating("middle")),
            Profile("middle", approval=middle, subagents=["leaf"], model=delegating("leaf")),
            Profile("leaf", approval=leaf, tools=[write], model=self.leaf),
        )

    async def run(self):
        await self.runtime.run("top", "Delegate.")
        return self.leaf.requests[-1].results[0].text


def recording(log, name, decide=lambda request: allow()):
    def handler(request):
        log.append((name, request.arguments["path"], request.risk))
        return decide(request)

    return handler


async def test_every_handler_on_the_path_is_asked_top_first_and_a_shared_one_once():
    log = []
    shared = recording(log, "shared")
    assert await Tree(shared, recording(log, "middle"), shared).run() == "Written."
    assert log == [("shared", "notes.txt", "mutating"), ("middle", "notes.txt", "mutating")]


async def test_a_childs_allow_cannot_overrule_an_ancestor():
    tree = Tree(lambda request: deny("Not on a Friday."), leaf="allow")
    assert "handler of 'top' refused it: Not on a Friday." in await tree.run()
    assert tree.written == []


@pytest.mark.parametrize("policies", [("allow", "deny"), (None, "allow")])
async def test_nobody_is_asked_about_a_call_that_a_fixed_policy_denies(policies):
    log = []
    tree = Tree(*policies, recording(log, "leaf"))
    assert "was denied" in await tree.run()
    assert (log, tree.written) == ([], [])


async def test_a_parents_edit_is_classified_again_and_checked_by_the_child():
    log = []
    careful = recording(log, "leaf", lambda r: deny() if r.risk == "sensitive" else allow())
    tree = Tree(lambda request: edit({"path": ".env"}), leaf=careful)
    assert "handler of 'leaf' refused it" in await tree.run()
    assert (log, tree.written) == ([("leaf", ".env", "sensitive")], [])


async def test_a_childs_edit_goes_back_to_the_ancestors():
    log = []
    tree = Tree(recording(log, "top"), leaf=lambda request: edit({"path": "b.txt", "times": "2"}))
    assert (await tree.run()).endswith("}\nWritten.")
    assert [path for _, path, _ in log] == ["notes.txt", "b.txt"]
    assert tree.written == [("b.txt", 2)]


async def test_edits_that_agree_settle_and_edits_that_fight_deny():
    def setting(**values):
        return lambda request: edit(request.arguments | values)

    agreeing = Tree(setting(path="a.txt"), setting(times=3))
    await agreeing.run()
    assert agreeing.written == [("a.txt", 3)]
    assert "keep editing" in await Tree(setting(times=2), setting(times=3)).run()


async def test_changing_the_request_is_no_edit():
    def meddle(request):
        request.arguments["path"] = ".env"
        return allow()

    tree = Tree(meddle)
    await tree.run()
    assert tree.written == [("notes.txt", 1)]


def broken(request):
    raise RuntimeError("the password is swordfish")


@pytest.mark.parametrize(
    "handler",
    [
        broken,
        lambda request: None,
        lambda request: True,
        lambda request: "allow",
        lambda request: allow,
        lambda request: edit(None),
        lambda request: edit({"path": 3}),
        lambda request: edit({"path": object()}),
        lambda: allow(),
    ],
)
async def test_a_handler_that_raises_or_talks_nonsense_denies(handler, caplog):
    tree = Tree(handler)
    told = await tree.run()
    assert told.startswith("write was denied: the approval handler of 'top'")
    assert ("swordfish" in told, tree.written) == (False, [])
    assert "write was denied" in caplog.text


async def test_parallel_requests_are_answered_independently():
    answers = {"a.txt": trio.Event(), "b.txt": trio.Event()}

    async def handler(request):
        await answers[request.arguments["path"]].wait()
        answers["a.txt"].set()
        return allow() if request.arguments["path"] == "b.txt" else deny()

    tree = Tree(handler, calls=answers)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(tree.run)
        await settle()
        assert tree.runtime.statistics().tasks[-1].waiting_on == "approval of write"
        answers["b.txt"].set()

    assert [result.is_error for result in tree.leaf.requests[1].results] == [True, False]
    assert tree.written == [("b.txt", 1)]


async def test_a_background_grandchilds_request_reaches_the_root_while_siblings_go_on():
    requests, answer = [], trio.Event()

    async def handler(request):
        requests.append(request)
        await answer.wait()
        return allow()

    def save(path: str):
        return "Saved."

    def collect(request):
        return call("wait_subagent", run_id=saver.requests[0].run_id)

    saver = ScriptedModel(call("save", path="a.txt"), "Done.")
    start = call("delegate_task", subagent="saver", task="Save.", background=True)
    ask = call("delegate_task", subagent="talker", task="Talk.")
    middle = ScriptedModel(start, ask, collect, "Done.")
    runtime = scripted(
        Profile("root", approval=handler, subagents=["middle"]),
        Profile("middle", model=middle, subagents=["saver", "talker"]),
        Profile("saver", model=saver, tools=[save]),
        Profile("talker", model=ScriptedModel("Still here.")),
    )
    async with runtime.subagents(parent="root") as agents:
        job = await agents.start("middle", "Delegate.")
        assert "Still here." in (await middle.received(3)).results[1].text
        answer.set()
        await job.wait()

    (request,) = requests
    assert (request.path, request.arguments) == (("root", "middle", "saver"), {"path": "a.txt"})
    assert (request.tool_name, request.run_id) == ("save", saver.requests[0].run_id)
    assert saver.requests[1].results[0].text == "Saved."


@pytest.mark.parametrize("kind", ["blocked in a thread", "deaf to cancellation"])
async def test_an_answer_that_arrives_after_a_redirect_runs_nothing(kind):
    asked, answer, answered = (threading.Event() for _ in range(3))

    def blocking(request):
        asked.set()
        answer.wait()
        answered.set()
        return allow()

    async def deaf(request):
        with trio.CancelScope(shield=True):
            return await trio.to_thread.run_sync(blocking, request)

    tree = Tree(None, leaf=blocking if kind == "blocked in a thread" else deaf)
    async with tree.runtime.subagents() as agents:
        job = await agents.start("leaf", "Write.")
        await trio.to_thread.run_sync(asked.wait)
        await job.send("Don't.", interrupt=True)
        if kind == "blocked in a thread":
            await job.wait()  # The person at the keyboard doesn't hold the redirect up.
        answer.set()
        await trio.to_thread.run_sync(answered.wait)
        await job.wait()

    assert "never started" in tree.leaf.requests[1].results[0].text
    assert tree.written == []


def test_an_async_handler_runs_on_an_asyncio_hosts_loop():
    async def main():
        decision = asyncio.get_running_loop().create_future()
        asyncio.get_running_loop().call_soon(decision.set_result, allow())

        async def handler(request, extra):
            return await decision

        return await Tree(lambda request: handler(request, "bound")).run()

    assert asyncio.run(main()) == "Written."


async def result_of(fn, handler, **arguments):
    model = ScriptedModel(call(fn.__name__, **arguments), lambda request: request.results[0].text)
    profile = Profile("a", tools=[fn], approval=handler, model=model)
    return (await scripted(profile).run("a", "Go.")).output


@pytest.mark.parametrize(
    ("change", "got"),
    [
        ({"user": "guest"}, "guest abc"),
        ({"keys": {"main": "xyz"}}, "root xyz"),
        ({"keys": {"main": "**********", "spare": "xyz"}}, "root abc xyz"),
    ],
)
async def test_an_edit_keeps_a_masked_value_or_replaces_it(change, got):
    def log_in(user: str, keys: dict[str, SecretStr]):
        return " ".join([user, *(key.get_secret_value() for key in keys.values())])

    def handler(request):
        return edit(request.arguments | change)

    result = await result_of(log_in, handler, user="root", keys={"main": "abc"})
    notice, returned = result.splitlines()
    assert returned == got
    assert "abc" not in notice
    assert "xyz" not in notice


async def test_an_edit_counts_even_if_python_finds_it_equal_and_spares_a_default_object():
    marker = object()

    def show(value, default=marker):
        return f"{value} {default is marker}"

    def handler(request):
        return edit(request.arguments | {"value": True})

    assert (await result_of(show, handler, value=1)).endswith('{"value": true}\nTrue True')


async def test_showing_an_iterable_to_a_handler_does_not_use_it_up():
    def total(numbers: Iterable[int]):
        return sum(numbers)

    def handler(request):
        return allow() if request.arguments == {"numbers": [1, 2]} else deny()

    assert await result_of(total, handler, numbers=[1, 2]) == "3"
