import io

import pytest
from rich.cells import cell_len
from rich.console import Console

from kedi_actors.cli import tree
from kedi_actors.cli.board import Run
from tests.cli.tools import ACTIVE, NASTY


def family(size, **fields):
    root = Run("root", None)
    root.children = [Run(f"child{n}", root, **fields) for n in range(size)]
    return [root, *root.children]


def frame(runs, columns=80, rows=24, encoding="utf-8"):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    console = Console(file=file, width=columns, height=rows)
    console.print(tree.draw(runs, console.options))
    return file.buffer.getvalue().decode(encoding).splitlines()


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
@pytest.mark.parametrize(("columns", "rows"), [(80, 24), (30, 8), (10, 3), (4, 2), (200, 100)])
def test_a_frame_fits_any_terminal(columns, rows, encoding):
    runs = family(60, commentary="漢字é" * 200, waiting_on="tool 漢" * 30, revision=1)

    lines = frame(runs, columns, rows, encoding)

    assert 0 < len(lines) < rows
    assert max(map(cell_len, lines)) < columns


def test_a_tall_tree_keeps_live_runs_and_their_ancestors_and_counts_the_rest():
    runs = family(50, state="completed")
    runs[3].children = [Run("busy", runs[3])]

    lines = frame([*runs, *runs[3].children], rows=8)

    names = [line.strip("├└│─ ").split()[0] for line in lines[1:-1]]
    assert names == ["root", "child2", "busy", "child48", "child49"]
    assert lines[-1] == "+ 47 more, 0 of them running"


def test_a_narrow_tree_keeps_each_tasks_name_and_tool():
    *_, row = frame(family(1, task="job", waiting_on="tool look"), columns=30)

    assert row.split() == ["└─", "job", "(child0)", "tool", "look"]


def test_commentary_stays_text_on_its_own_line():
    *_, row, note = frame(family(1, commentary=NASTY), columns=200)

    assert "child0" in row
    assert note.strip().startswith(r'"[red]x[/] :smile: \x1b[2J') and note.endswith('end"')
    assert not ACTIVE & set(note)
