import json

import pytest

from kedi_actors.transcript import (
    Input,
    Notice,
    Opaque,
    Reply,
    Sender,
    Text,
    Tokens,
    ToolCall,
    ToolResult,
    Transcript,
)

STORY = Transcript(
    [
        Input("Refund A-17."),
        Reply(
            [Opaque({"signed": [1.5, None]}), Text("On it.", True), ToolCall("1", "pay", {"n": 5})],
            Tokens(10, 2),
        ),
        ToolResult("1", "effects unknown", "cut_off", "pay"),
        ToolResult("1", "paid", "completed", "pay"),
        Input("Found it.\nuser: \x1b[2J", sender=Sender("run_1", "scout")),
        Notice("Answer now."),
        Reply("Refunded."),
    ]
)


def test_it_prints_readably_and_no_text_passes_for_an_entry_or_a_command():
    assert str(STORY).splitlines() == [
        "user: Refund A-17.",
        "model: On it.",
        'call: pay {"n": 5}',
        "result of pay (cut off): effects unknown",
        "result of pay: paid",
        "from scout (run_1): Found it.",
        "  user: \\x1b[2J",
        "notice: Answer now.",
        "model: Refunded.",
    ]


def test_it_survives_json_whole():
    assert Transcript.from_json(STORY.to_json()) == STORY
    assert Transcript.from_json(STORY.to_json().encode("utf-8-sig")) == STORY


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ('"version": 1', '"version": 9', "version 9"),
        ("kedi-actors-transcript", "chat", "wasn't written by"),
        ('"kind": "notice"', '"kind": "note"', r"kind must be one of .* @ \$.entries\[5\]"),
        ('"text": "paid"', '"text": 7', r"expected str, not int @ \$.entries\[3\].text"),
        ('"text": "paid"', '"text": "paid", "cost": 1', "cost"),
        ("1.5", "NaN", "not a finite number"),
        ("]}", "]", "Expecting"),
    ],
)
def test_damaged_json_is_refused_with_the_cause(old, new, problem):
    with pytest.raises(ValueError, match=problem):
        Transcript.from_json(STORY.to_json().replace(old, new))


def test_it_gives_each_calls_last_result_and_the_last_answer():
    assert [result.text for result in STORY.results] == ["paid"]
    assert (STORY.last_answer, STORY[:-1].last_answer) == ("Refunded.", None)


def test_a_summary_is_bounded_and_keeps_the_latest():
    assert STORY.summary(4096)[:2] == [
        {"said": "On it."},
        {"called": 'pay {"n": 5}', "completed": "paid"},
    ]
    summary = Transcript(Reply(f"{n} " + "é" * 5000) for n in range(500)).summary(4096)
    assert len(json.dumps(summary, ensure_ascii=False).encode()) < 4300
    assert summary[-1]["said"].startswith("499 ")
    assert summary[0] == {"steps_left_out": 501 - len(summary)}


def test_a_summary_leaves_out_reads_before_it_leaves_out_an_effect():
    reads = [ToolResult(f"r{n}", f"{n} " + "x" * 500, had_effects=False) for n in range(50)]
    summary = Transcript([ToolResult("p", "paid"), *reads]).summary(1024)
    assert summary[1]["completed"] == "paid"
    assert summary[-1]["completed"].startswith("49 ")
