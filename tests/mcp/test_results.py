import base64
import json

import pytest
from mcp import types

from kedi_actors import Attachment
from kedi_actors.tools.mcp.results import read

BYTES = base64.b64encode(bytes(range(256)) * 8).decode()
IMAGE = {"type": "image", "data": BYTES, "mimeType": "image/png"}
NOTE = "[image/png, 2,048 bytes, left out: a model can't read it]"
UNNAMED = NOTE.replace("image/png", "binary data")


def shown(*content, structured=None):
    blocks = [{"type": "text", "text": it} if isinstance(it, str) else it for it in content]
    result = {"content": blocks, "structuredContent": structured}
    return read(types.CallToolResult.model_validate(result))[0]


def test_images_and_pdfs_are_attached_and_other_blocks_say_what_they_were():
    pdf = {"uri": "file:///a", "blob": "JVBERg==", "mimeType": "application/pdf"}
    audio = {"type": "audio", "data": BYTES, "mimeType": "audio/wav"}
    content = [IMAGE, audio, IMAGE | {"data": "é"}, {"type": "resource", "resource": pdf}]
    text, attachments = read(types.CallToolResult.model_validate({"content": content}))
    assert text.splitlines() == [
        "[attachment 1]",
        NOTE.replace("image/png", "audio/wav"),
        NOTE.replace("2,048", "0"),
        "[file:///a]",
        "[attachment 2]",
    ]
    assert attachments == (
        Attachment(base64.b64decode(BYTES), "image/png"),
        Attachment(b"%PDF", "application/pdf"),
    )


def test_structured_content_is_shown_beside_text_that_lacks_it():
    assert shown("Found 1 row.", structured={"rows": [7]}) == 'Found 1 row.\n{"rows": [7]}'


@pytest.mark.parametrize(
    ("texts", "structured"),
    [
        (['{\n "n": 1\n}'], {"n": 1}),
        (["3"], {"result": 3}),
        (["a", "b"], {"result": ["a", "b"]}),
        (["A page."], {"content": "A page."}),
    ],
)
def test_structured_content_that_repeats_the_text_is_not_sent_twice(texts, structured):
    assert shown(*texts, structured=structured) == "\n".join(texts)


@pytest.mark.parametrize(
    ("content", "structured", "expected"),
    [
        ([IMAGE], {"content": [IMAGE]}, "[attachment 1]"),
        ([], {"shots": [IMAGE]}, json.dumps({"shots": [IMAGE | {"data": NOTE}]})),
        ([json.dumps({"file": BYTES})], {"file": BYTES}, json.dumps({"file": UNNAMED})),
        ([f"data:image/png;base64,{BYTES}"], None, NOTE),
        ([BYTES], None, UNNAMED),
        (
            [{"type": "resource", "resource": {"uri": "file:///a", "blob": BYTES}}],
            None,
            f"[file:///a]\n{UNNAMED}",
        ),
    ],
    ids=["repeated", "structured", "json", "uri", "bare", "resource"],
)
def test_binary_data_becomes_a_note_wherever_it_is(content, structured, expected):
    assert shown(*content, structured=structured) == expected


@pytest.mark.parametrize(
    "text",
    [
        "ACGT" * 999,
        "0a1b" * 999,
        "Item1\n" * 999,
        '{"n":  NaN}',
        "[" * 9999,
        f"<img src='{BYTES}'>",
    ],
    ids=["gene", "hex", "words", "json", "deep", "page"],
)
def test_text_is_passed_on_exactly(text):
    assert shown(text) == text
