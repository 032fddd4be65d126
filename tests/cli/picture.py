"""Retakes docs/live-tree.svg from a real run: `python -m tests.cli.picture`."""

import io
import re
import shlex

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from tests.cli.terminal import Terminal
from tests.programs import ROOT

ARGUMENTS = ["run", "docs/examples/redirect.kedi", "--model", "offline"]
COLUMNS = 80


def last_live_frame():
    """The last whole frame that the command drew while the redirected task was still running."""
    with Terminal(*ARGUMENTS, columns=COLUMNS) as terminal:
        assert terminal.wait() == 0, terminal.lines
    frames = terminal.raw.decode().replace("\r", "").split("\x1b[2K")
    drawn = [Text.from_ansi(frame) for frame in frames]
    return [frame for frame in drawn if re.search(r"investigator +running", frame.plain)][-1]


if __name__ == "__main__":
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    console.print(Text(f"$ kedi-actors {shlex.join(ARGUMENTS)}"), last_live_frame(), sep="\n")
    svg = console.export_svg(title="kedi-actors", theme=MONOKAI, unique_id="tree")
    (ROOT / "docs/live-tree.svg").write_text(re.sub(r"@font-face \{.*?}\s*", "", svg, flags=re.S))
