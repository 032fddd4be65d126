"""`import`, `runs`, `send`, `cancel` and `approve`, on each kind of store."""

import json
import sqlite3
from contextlib import closing

import attrs
import pytest
import trio

from kedi_actors import ApprovalDecision, Profile, RunLost, SubagentCancelled
from kedi_actors.store import file, offline
from kedi_actors.store.location import database_at
from kedi_actors.testing import ScriptedModel, call
from kedi_actors.transcript import Transcript
from tests.cli.conftest import command  # noqa: F401
from tests.cli.tools import ACTIVE, NASTY
from tests.database.workers import Bank, by_results, die, report, until, worker
from tests.store.records import VERSION_1, conversation, copy_of_version_1, crowd, on_disk, opened

# ruff: noqa: F811


@pytest.fixture
def elsewhere(command):
    """The command, beside this test's Trio run."""
    return lambda *arguments: trio.to_thread.run_sync(command, *arguments)


def lines(done):
    return list(map(json.loads, done.stdout.splitlines()))


def stored(store):
    return {each.id: each for each in offline.read(database_at(store))}


async def test_every_version_1_file_is_imported_whole_and_can_be_continued(
    command, store, tmp_path
):
    records = []
    for name in sorted(each.stem for each in VERSION_1.glob("*.json")):
        path = copy_of_version_1(name, tmp_path / name / "state.json")
        before, found = on_disk(path), [each.as_lost() for each in file.read(path)]
        first, second = command("import", path, store), command("import", path, store)
        assert f"imported: {len(found)}." in first.stdout and first.exit_code == 0
        assert "imported: 0." in second.stdout and second.exit_code == 0
        assert on_disk(path) == before and list(path.parent.iterdir()) == [path]
        records += found

    copies, model = stored(store), ScriptedModel(lambda request: "Again.")
    names = {each.subagent for each in records} - {"lead", "manager"}
    runtime = worker(
        store,
        *(Profile(name, model=model) for name in names),
        Profile("manager", model=model, subagents=["worker"]),
        Profile("lead", model=model, subagents=["manager", *names]),
    )
    assert len(copies) == len(records)
    assert sum(r.runs[-1].error is not None and r.runs[-1].error.type == "RunLost" for r in records)
    async with runtime:
        for record in records:
            copy, last = copies[record.id], record.runs[-1]
            for field in ("runs", "session", "parent", "owner", "listed", "changed"):
                assert getattr(copy, field) == getattr(record, field)
            assert str(Transcript(copy.entries)) == str(Transcript(record.entries))
            async with runtime.subagents(record.parent, owner=record.owner) as agents:
                old = await agents.restore(last.run_id)
                job = await (old.follow_up("More.") if last.result else old.resume("More."))
                result = await job.wait()
            assert result.output == "Again."
            assert result.transcript.entries[: len(copy.entries)] == copy.entries


def test_an_import_takes_the_archive_and_later_runs_and_overwrites_nothing(
    command, store, tmp_path
):
    def imported(*changes):
        with opened(path) as state:
            state.apply(changes)
        return command("import", path, store)

    path, first = tmp_path / "state.json", conversation("a")
    assert "imported: 121." in imported(first, *crowd(120)).stdout
    later = conversation("a", turns=2, entries=first.entries)
    assert "imported: 1. Already in the store: 120." in imported(later).stdout
    assert [run.run_id for run in stored(store)["a"].runs] == ["a", "a+1"]

    other = conversation("a", turns=3, entries=first.entries)
    done = imported(attrs.evolve(other, runs=other.runs[::2]))
    assert done.exit_code == 1 and "a differs" in done.stderr
    assert [run.run_id for run in stored(store)["a"].runs] == ["a", "a+1"]


def test_runs_prints_the_same_from_a_file_and_its_store_and_text_stays_text(
    command, store, tmp_path
):
    with opened(path := tmp_path / "state.json") as state:
        state.apply([conversation("a", said=NASTY), conversation("b")])
    command("import", path, store)

    for arguments in ([], ["--json"], ["a"], ["a", "--transcript"]):
        printed = command("runs", store, *arguments).stdout
        assert printed == command("runs", path, *arguments).stdout != ""
    assert "Go." in printed and r"\x1b[2J" in printed and "\nerror" not in printed
    assert not ACTIVE & set(printed)
    exact = command("runs", store, "a", "--transcript", "--json").stdout
    assert Transcript.from_json(exact)[-1].text == NASTY


READERS = [["runs"], ["approve"], ["cancel", "run_0"], ["send", "run_0", "Hello."]]


def test_only_an_import_of_a_sound_file_makes_a_store(command, store, tmp_path):
    (bad := tmp_path / "state.json").write_text("{")
    assert command("import", bad, store).exit_code == 2
    for name, *rest in READERS:
        done = command(name, store, *rest)
        assert done.exit_code == 2 and "There is no store at" in done.stderr
    assert list(tmp_path.iterdir()) == [bad]


def test_the_database_of_another_application_is_left_alone(command, tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE theirs (a)")
    before = path.read_bytes()

    assert command("runs", f"sqlite:///{path}").exit_code == 2
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "url", ["postgresql://me:hunter2@/x?host={}", "postgresql:/me:hunter2@{}", "password=hunter2"]
)
def test_no_error_shows_a_password(command, tmp_path, url):
    url, state = url.format(tmp_path), VERSION_1 / "small.json"
    attempts = [[name, url, *rest] for name, *rest in READERS]
    for arguments in [
        *attempts,
        ["import", state, url],
        ["import", url, f"sqlite:///{tmp_path}/a"],
    ]:
        done = command(*arguments)
        assert done.exit_code == 2 and "hunter2" not in done.output


def test_a_url_in_the_wrong_place_shows_no_password(command, tmp_path):
    url, store = "postgresql://me:hunter2@/x", f"sqlite:///{tmp_path}/agents.db"
    command("import", VERSION_1 / "small.json", store)
    attempts = [[name, store, url] for name in ("runs", "cancel", "approve")]
    for arguments in [*attempts, ["run", url], ["run", "a", url], ["run", "a", "--state", url]]:
        done = command(*arguments)
        assert done.exit_code and "hunter2" not in done.output


async def test_send_and_redirect_print_the_mailboxs_own_receipts(elsewhere, store):
    bank = Bank()
    async with worker(store, bank.payer()).subagents(owner="ann") as agents:
        job = await agents.start("payer", "Pay.")
        await until(lambda: bank.paid)
        sent = await elsewhere("send", store, job.run_id, "Be quick.")
        large = await elsewhere("send", store, job.run_id, "x" * 2_000_000)
        redirected = await elsewhere("send", store, job.run_id, "Stop.", "--redirect")
        result = await job.wait()
        late = await elsewhere("send", store, job.run_id, "Hello?")

    receipts = [lines(done)[0] for done in (sent, large, redirected, late)]
    assert [(r["status"], r["reason"], r["revision"]) for r in receipts] == [
        ("queued", None, 0),
        ("rejected", "input_too_large", 0),
        ("interrupt_requested", None, 1),
        ("rejected", "task_finished", 1),
    ]
    assert [done.exit_code for done in (sent, large, redirected, late)] == [0, 1, 0, 1]
    assert "Be quick." in str(result.transcript) and "Cut off" in result.output


@pytest.mark.parametrize("is_lost", [False, True])
async def test_cancel_ends_a_tree_whether_it_is_live_or_lost(elsewhere, store, is_lost):
    bank = Bank()
    model = by_results(call("delegate_task", subagent="payer", task="Pay."), report)
    profiles = Profile("lead", model=model, subagents=["payer"], approval="allow"), bank.payer()
    async with (runtime := worker(store, *profiles)).subagents() as agents:
        job = await agents.start("lead", "Go.")
        await until(lambda: bank.paid)
        if is_lost:
            await die(runtime)
        else:
            done = await elsewhere("cancel", store, job.run_id)
        with pytest.raises(RunLost if is_lost else SubagentCancelled):
            await job.wait()
    if is_lost:
        assert (await elsewhere("runs", store)).stdout.count("RunLost") == 2
        done = await elsewhere("cancel", store, job.run_id)

    assert (done.exit_code, done.stdout) == (0, f"Cancelled {job.run_id}.\n")
    assert (await elsewhere("cancel", store, job.run_id)).exit_code == 1
    async with worker(store, *profiles).subagents(recover=True) as agents:
        assert agents.tasks() == []
    assert [each.runs[-1].status for each in stored(store).values()] == ["cancelled"] * 2


@pytest.mark.parametrize(
    ("flags", "paid", "told"),
    [
        (["--allow"], [5], "paid 5"),
        (["--deny", "Too much."], [], "Too much."),
        (["--edit", '{"amount": 2}'], [2], "paid 2"),
    ],
)
async def test_approve_lists_a_deferred_call_and_decides_it_once(
    elsewhere, store, flags, paid, told
):
    bank = Bank(is_open=True)
    payer = bank.payer(approval=lambda request: ApprovalDecision.defer())
    async with worker(store, payer).subagents(owner="ann") as agents:
        job = await agents.start("payer", "Pay.")
        while not (waiting := lines(await elsewhere("approve", store, "--json"))):
            pass
        key = waiting[0]["id"]
        assert (await elsewhere("approve", store)).stdout == (
            f"{key}: payer ({job.run_id}) wants to call pay, which is mutating.\n"
            '  | {"amount": 5}\n'
        )
        for bad in (["--edit", "[1]"], ["--edit", "{"], ["--allow", "--deny", "No."]):
            assert (await elsewhere("approve", store, key, *bad)).exit_code == 2
        assert (await elsewhere("approve", store, key, *flags)).exit_code == 0
        assert (await elsewhere("approve", store, key, "--allow")).exit_code == 1
        assert told in (await job.wait()).output
    assert bank.paid == paid
