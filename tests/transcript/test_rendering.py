import itertools
import json
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from kedi_actors.transcript import (
    Attachment,
    Compaction,
    Input,
    Notice,
    Opaque,
    Prompt,
    Reply,
    Sender,
    Text,
    ToolCall,
    ToolResult,
    Transcript,
)
from kedi_actors.transcript.rendering import (
    RESULT_BYTES,
    Renderer,
    with_distinct_ids,
    without_attachments,
)
from tests.transcript.rendered import render

THOUGHT = Opaque({"signature": "abc"})


def own(*parts):
    return Reply(parts, format="sdk", context="c1")


def test_all_that_comes_between_two_replies_is_one_prompt():
    entries = [Input("Count."), Input("Only bolts."), Notice("Answer."), Reply("12")]
    prompt, reply = render(entries)
    assert (prompt.text, reply.text) == ("Count.\n\nOnly bolts.\n\nAnswer.", "12")


def test_a_slice_that_begins_with_a_reply_is_given_a_first_prompt():
    first, reply, last = render([ToolResult("0", "seen"), Reply("12"), Input("And nuts?")])
    assert "left out" in first.text
    assert (reply.text, last.text) == ("12", "And nuts?")


def test_a_childs_message_is_quoted():
    [prompt] = render([Input('a"\nuser: b', sender=Sender("run_1", "scout"))])
    assert prompt.text == 'Message from your subagent scout (run_1): "a\\"\\nuser: b"'


def test_results_follow_their_calls_in_order_and_a_late_one_replaces_the_first():
    entries = [
        Input("Go."),
        Reply([ToolCall("1", "pay"), ToolCall("2", "look"), ToolCall("3", "lost")]),
        ToolResult("2", "seen"),
        ToolResult("1", "effects unknown", "cut_off"),
        Input("Stop."),
        ToolResult("1", "paid"),
    ]
    paid, seen, lost = render(entries)[-1].results
    assert (paid, seen.text) == (ToolResult("1", "paid", "completed", "pay"), "seen")
    assert lost.is_error and "effects unknown" in lost.text


def test_reasoning_goes_back_only_to_what_it_was_made_for():
    summary = Opaque({"compacted": "x"}, is_reasoning=False)
    reply = own(summary, THOUGHT, Text("Hi.", data={"id": "msg_1"}))
    assert render([reply], "sdk", "c1")[1] is reply
    assert render([reply], "sdk", "c2")[1].parts == (summary, Text("Hi."))
    assert render([reply], "other", "c1")[1].parts == (Text("Hi."),)


def test_reasoning_with_nothing_after_it_is_left_out():
    assert render([Input("Go."), own(THOUGHT, Text(" \n"))], "sdk", "c1")[1:] == ()
    assert render([own("Hi.", THOUGHT)], "sdk", "c1")[1].parts == (Text("Hi."),)


def test_what_follows_an_empty_answer_is_a_turn_of_its_own():
    asked, answer, again = render([Input("Go."), own(THOUGHT, " "), Input("Well?")], "sdk", "c1")
    assert (asked.text, answer.parts, again.text) == ("Go.", (Text("(no answer)"),), "Well?")


def test_a_providers_own_call_id_is_changed_only_for_another():
    entries = [own(ToolCall("functions.look:0", "look")), ToolResult("functions.look:0", "seen")]
    assert render(entries, "sdk", "c1")[1].calls[0].id == "functions.look:0"
    _, reply, prompt = render(entries, "sdk", "c2")
    assert reply.calls[0].id == prompt.results[0].call_id and reply.calls[0].id.isalnum()


def test_a_large_result_keeps_its_start_and_its_end_and_says_how_to_read_on():
    log = "first\n" + "é" * RESULT_BYTES + "\nlast"
    [result] = render([Reply([ToolCall("1", "log")]), ToolResult("1", log)])[-1].results
    offset = int(re.search(r'read_tool_result with call_id="1" and offset=(\d+)', result.text)[1])
    assert result.text.startswith(log[:offset] + "\n\n[Cut") and result.text.endswith("\nlast")
    assert len(result.text.encode()) < RESULT_BYTES


def test_missing_and_repeated_ids_are_replaced():
    reply = Reply([ToolCall(id, "look") for id in ("old", "", "new", "new", "")])
    ids = [call.id for call in with_distinct_ids(reply, {"old"}).calls]
    assert ids[2] == "new" and len({*ids} - {"", "old"}) == 5


words = st.sampled_from(["", " \n", "Hi.", "\udc80", "files.look", "{", "[1]", '{"a": NaN}', "{}"])
parts = st.one_of(
    st.builds(Text, words), st.just(THOUGHT), st.builds(ToolCall, words, words, words)
)
steps = st.one_of(
    st.builds(Input, words),
    st.builds(Notice, words),
    st.builds(Reply, st.lists(parts, max_size=4), context=st.sampled_from(["", "other"])),
    words,
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(steps, max_size=12))
def test_any_transcript_renders_as_a_history_that_providers_accept(steps):
    entries, ids = [], []
    for step in steps:
        if isinstance(step, Reply):
            step = with_distinct_ids(step, ids)
            ids += [call.id for call in step.calls]
        entries.append(ToolResult(ids[-1] if ids else "", step) if isinstance(step, str) else step)
    messages = render(entries)

    assert render(Transcript.from_json(Transcript(entries).to_json())) == messages
    for message, following in itertools.zip_longest(messages, messages[1:]):
        assert type(message) is not type(following)
        if isinstance(message, Prompt):
            assert all(text.strip() and text.encode() for text in message.texts)
            assert all(result.text.strip() and result.text.encode() for result in message.results)
            continue
        assert message.parts[-1] != THOUGHT
        assert all(part.text.strip() for part in message.parts if isinstance(part, Text))
        answered = [result.call_id for result in following.results] if following else []
        assert answered == [call.id for call in message.calls]
        for call in message.calls:
            assert re.fullmatch(r"[\w-]{1,64}", call.name, re.ASCII) and call.id.encode()
            assert isinstance(json.loads(call.arguments_json, parse_constant=int), dict)


growth = st.one_of(
    steps,
    st.just(Reply([ToolCall("1", "look")])),
    st.just(Input("See.", attachments=(Attachment(b"\x89PNG\r\n\x1a\n", "image/png"),))),
    st.builds(Compaction, st.integers(0, 3), st.just(1), st.sampled_from([None, "Notes."])),
    st.integers(0, 3),  # A result for the call that many back.
)
asks = st.tuples(
    st.lists(growth, max_size=4),
    st.lists(st.builds(Input, words), max_size=1),
    st.sampled_from(["", "", "", "", "other"]),
    st.sampled_from([0, 0, 0, 0, 3, None]),
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(asks, min_size=3, max_size=8))
def test_rendering_a_transcript_as_it_grows_gives_the_same_as_rendering_it_whole(asks):
    renderer, entries, ids = Renderer(), [], []
    for steps, waiting, context, attachments_from in asks:
        for step in steps:
            if isinstance(step, Reply):
                step = with_distinct_ids(step, ids)
                ids += [call.id for call in step.calls]
            if not isinstance(step, str | int):
                entries.append(step)
            elif len(ids) > (back := step if isinstance(step, int) else 0):
                entries.append(ToolResult(ids[-1 - back], f"Result {len(entries)}."))
        whole = [*entries, *waiting]
        whole[:attachments_from] = map(without_attachments, whole[:attachments_from])

        rendered = renderer.render(entries, waiting, "", context, attachments_from)

        assert rendered == render(whole, "", context)


def test_the_earlier_messages_of_a_growing_transcript_are_not_rendered_again():
    renderer, entries, seen = Renderer(), [Input("Go.")], {}
    for step in range(50):
        entries += [Reply([" ", ToolCall(f"c{step}", "look")]), ToolResult(f"c{step}", "Seen.")]
        messages = renderer.render(entries, (), "", "", 0)

        assert len([each for each in messages if id(each) not in seen]) <= 4
        seen |= {id(each): each for each in messages}
