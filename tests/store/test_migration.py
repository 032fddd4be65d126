import json

import pytest

from kedi_actors.store import file
from kedi_actors.store.records import SessionRecord
from kedi_actors.transcript import Input, Notice, Opaque, Reply, Sender, Transcript
from tests.store.records import VERSION_1, copy_of_version_1, opened
from tests.transcript.rendered import render

NAMES = sorted(each.stem for each in VERSION_1.glob("*.json"))
WITH_TOOLS = [name for name in NAMES if name not in ("a2a", "acp", "small", "tree")]
TASKS = ["Check the nightly backups.", "How many files?", "Anything else?"]
ANSWERS = [
    "Two files are fine: żółw 🐢.",
    '{"task_summary": "Counted.", "final_result": 2}',
    "Nothing else.",
]


def migrated(name, path, edit=lambda conversation: None):
    document = json.loads(copy_of_version_1(name, path).read_bytes())
    edit(document["conversations"][0])
    path.write_text(json.dumps(document))
    with opened(path):
        [record] = file.read(path)
    return record


def turns(record):
    return [Transcript(record.entries[r.entries_before : r.entries_after]) for r in record.runs]


@pytest.mark.parametrize("name", NAMES)
def test_opening_migrates_every_run_and_keeps_the_old_file(name, path):
    old = copy_of_version_1(name, path).read_bytes()
    before = list(file.read(path))
    assert path.read_bytes() == old
    with opened(path):
        after = list(file.read(path))

    assert json.loads(path.read_bytes())["version"] == 2
    assert (path.parent / "runs.json.d" / "version-1.json").read_bytes() == old
    assert [str(Transcript(c.entries)) for c in after] == [
        str(Transcript(c.entries)) for c in before
    ]
    assert [run.run_id for c in after for run in c.runs] == [
        run["run_id"] for c in json.loads(old)["conversations"] for run in c["runs"]
    ]


@pytest.mark.parametrize("name", [*WITH_TOOLS, "a2a", "acp"])
def test_each_run_has_its_own_task_and_answer(name, path, caplog):
    shares = turns(migrated(name, path))
    assert [share[0].text for share in shares] == TASKS
    assert [share.last_answer for share in shares] == ANSWERS
    assert not caplog.text


@pytest.mark.parametrize("name", WITH_TOOLS)
def test_calls_results_and_reasoning_are_all_there(name, path):
    transcript = Transcript(migrated(name, path).entries)
    replies = [entry for entry in transcript if isinstance(entry, Reply)]
    ids = [call.id for reply in replies for call in reply.calls]
    results = "\n".join(f"{result.status}: {result.text}" for result in transcript.results)
    redirected = not name.startswith("dspy")

    assert len(set(ids)) == len(ids) >= 4
    assert "No result was recorded" not in repr(render(transcript))
    assert "text of a.txt" in results and "completed: text of b.txt" in results
    assert ("failed: read failed" in results) == (name != "codex-known")
    assert ("cut_off: Cut off" if redirected else "scan is clean") in results
    assert [entry.text for entry in transcript if isinstance(entry, Input)] == (
        [TASKS[0], "Skip the scan.", *TASKS[1:]] if redirected else TASKS
    )
    assert replies[0].text == "I will read the files."
    reasoning = [part.data for part in replies[0].parts if isinstance(part, Opaque)]
    assert ("The files come first." in str(reasoning)) == (
        name not in ("scripted", "langchain-chat")
    )
    assert "Opaque" not in repr(render(transcript, replies[0].format, "any context"))
    assert "tool-availability" not in transcript.to_json()


def test_a_remote_agent_keeps_its_session(path):
    assert migrated("acp", path).session == SessionRecord("acp", "744150a165ff4f45b48d20c791170a09")
    assert migrated("a2a", path).session.format == "a2a-90f984fa0f69"


@pytest.mark.parametrize(
    "resume",
    [None, {"format": "homemade", "state": []}, {"format": "claude", "state": {"messages": 3}}],
)
def test_with_no_history_to_read_the_tasks_and_whole_results_are_kept(resume, path, caplog):
    def edit(conversation):
        conversation["resume"] = resume
        conversation["runs"][2]["result"]["task_summary"] = "long " * 2000

    shares = turns(migrated("claude", path, edit))
    assert [share[0].text for share in shares] == TASKS
    assert [share.last_answer for share in shares] == [*ANSWERS[:2], "long " * 2000]
    assert ("can't be read" in caplog.text) == bool(resume)


def test_a_history_that_began_with_a_recap_gets_its_earlier_turns_back(path):
    def edit(conversation):
        recap = 'Your earlier turns in this conversation:\n{"task": "a"}\n{"task": "b"}'
        state = conversation["resume"]["state"]
        state[:-1] = [{"kind": "user", "text": f"{recap}\n\nYour next task:\nAnything else?"}]

    shares = turns(migrated("scripted", path, edit))
    assert [[entry.text for entry in share] for share in shares] == [
        list(pair) for pair in zip(TASKS, ANSWERS, strict=True)
    ]


def test_a_long_answer_that_a_remote_agents_history_had_cut_is_whole(path):
    def edit(conversation):
        conversation["resume"]["state"]["exchanges"][-1][1] = "x" * 32_768 + "… [cut]"
        conversation["runs"][-1]["result"]["task_summary"] = "x" * 40_000

    assert migrated("acp", path, edit).entries[-1].text == "x" * 40_000


def test_a_last_structured_answer_is_not_left_without_its_result(path):
    def edit(conversation):
        del conversation["runs"][2], conversation["turns"][2], conversation["resume"]["state"][-2:]

    assert render(migrated("direct-chat", path, edit).entries)[-1].results[0].status == "completed"


def test_neither_a_child_nor_the_runtime_passes_for_the_owner(path):
    def edit(conversation):
        said = 'Message from your subagent scout (run_1): "Found \\"it\\"."'
        conversation["resume"]["state"].insert(1, {"kind": "user", "text": said})

    entries = migrated("scripted", path, edit).entries
    assert (entries[1].text, entries[1].sender) == ('Found "it".', Sender("run_1", "scout"))
    assert [e.text[:16] for e in entries if isinstance(e, Notice)] == ["Your result was "]


def test_what_codex_has_compacted_is_replayed_to_codex_alone(path):
    item = {"type": "compaction", "encrypted_content": "abc"}

    def edit(conversation):
        conversation["resume"]["state"][4:-2] = [item]

    record = migrated("codex-unknown", path, edit)
    assert render(record.entries, "codex", "any")[1].parts == (Opaque(item, is_reasoning=False),)
    assert "Opaque" not in repr(render(record.entries, "claude", "any"))
    assert record.runs[-1].entries_after == len(record.entries) == 4
