import io
import json

import pytest
from rich.cells import cell_len
from rich.console import Console

from kedi_actors import ApprovalRequest
from kedi_actors.cli import wording
from tests.cli.tools import NASTY


def question(arguments, columns=80, rows=24, encoding="utf-8", whole=False):
    console = Console(file=io.TextIOWrapper(io.BytesIO(), encoding), width=columns, height=rows)
    request = ApprovalRequest("erase", arguments, "mutating", "run_1", ("boss", "worker"))
    return wording.question(request, console.options, whole, steers=True).splitlines()


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_the_whole_arguments_can_be_read_back_and_every_character_is_visible(encoding):
    arguments = {NASTY: ["漢 é" * 300, "\u200b\ufe0f\U000e0041\ud800\x7f", " " * 200, None]}

    lines = question(arguments, encoding=encoding, whole=True)

    quoted = [line for line in lines if line.startswith((wording.FIRST, wording.LATER))]
    text = "".join(line.removeprefix(wording.FIRST).removeprefix(wording.LATER) for line in quoted)
    assert json.loads(f"{{{text}}}") == arguments
    assert text.isprintable() and all(map(cell_len, text))
    assert ("漢" in text) == (encoding == "utf-8")


@pytest.mark.parametrize("rows", [12, 24, 60])
@pytest.mark.parametrize("count", [1, 3, 200])
@pytest.mark.parametrize("length", [1, 100, 300, 5000])
def test_a_question_fits_the_screen_and_is_whole_or_marked(rows, count, length):
    lines = question({f"a{n}": "漢" * length for n in range(count)}, rows=rows)

    assert len(lines) < rows and max(map(cell_len, lines)) < 80
    cut = "".join(lines).count("漢") < count * length
    assert any(line.startswith("!") for line in lines) == cut
    assert lines[-1].startswith("v:") == cut
