"""Records docs/live-tree.svg from a real run, typing as a person would.

python -m tests.cli.picture
"""

import html
import itertools
import operator
import shlex
import time

from tests.cli.terminal import Terminal
from tests.programs import ROOT

ARGUMENTS = ["run", "docs/examples/redirect.kedi", "--model", "offline"]
COLUMNS, ROWS = 96, 24
WIDTH, HEIGHT, MARGIN = 8.4, 17, 14
PAPER, INK, KEY = "#1e1f29", "#e6e6e6", "#ffd866"
COLOURS = {"cyan": "#66d9ef", "green": "#a6e22e", "magenta": "#f48fb1", "red": "#ff6b6b"}
LAST_FRAME_SECONDS = 6


def record():
    """Each screen, as rows of SVG, with the time at which it appeared."""
    frames = []
    with Terminal(*ARGUMENTS, columns=COLUMNS, rows=ROWS) as terminal:

        def watch(seconds, caption=""):
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                time.sleep(0.05)
                terminal.catch_up()
                rows = [row(terminal.screen.buffer[y], y + 1) for y in range(ROWS)]
                if caption:  # For a key that leaves no mark of its own.
                    y = next(y for y, line in enumerate(terminal.lines) if "cause>" in line)
                    rows[y] += words(caption, len(terminal.lines[y]) + 3, y + 1, KEY, True, True)
                if not frames or rows != frames[-1][1]:
                    frames.append((time.monotonic(), rows))

        terminal.until("tool search_logs")
        terminal.until("^R redirect")
        watch(2.5)
        for letter in "Look at DNS":
            terminal.type(letter.encode())
            watch(0.12)
        watch(0.5)
        watch(1.2, " Ctrl-R ")
        terminal.type(b"\x12")
        watch(3)
        assert terminal.wait() == 0 and "cause: delivered" in "".join(terminal.lines)
    return frames


def row(cells, y):
    drawn, x = [], 0
    style = operator.attrgetter("fg", "bold", "reverse")
    for (colour, bold, reverse), run in itertools.groupby(
        map(cells.__getitem__, range(COLUMNS)), style
    ):
        letters = "".join(cell.data for cell in run)
        if text := letters if reverse else letters.rstrip():
            drawn.append(words(text, x, y, COLOURS.get(colour, INK), bold, reverse))
        x += len(letters)
    return "".join(drawn)


def words(text, x, y, colour=INK, bold=False, reverse=False):
    left, base = f'x="{MARGIN + x * WIDTH:.1f}"', MARGIN + (y + 1) * HEIGHT
    length = f"{len(text) * WIDTH:.1f}"
    box = f'<rect {left} y="{base - 13}" width="{length}" height="{HEIGHT}" fill="{colour}"/>'
    look = f'fill="{PAPER if reverse else colour}"' + ' font-weight="bold"' * bold
    spelled = html.escape(text).replace(" ", "&#160;")
    return box * reverse + f'<text {left} y="{base}" textLength="{length}" {look}>{spelled}</text>'


def animation(frames):
    """Each row is drawn once, and is visible for as long as it stayed the same."""
    start = frames[0][0]
    total = frames[-1][0] - start + LAST_FRAME_SECONDS
    parts = [words(f"$ kedi-actors {shlex.join(ARGUMENTS)}", 0, 0)]
    for y in range(ROWS):
        changes = [next(same) for _, same in itertools.groupby(frames, lambda f, y=y: f[1][y])]
        times = [(at - start) / total for at, _ in changes] + [1]
        for (_, rows), (begin, end) in zip(changes, itertools.pairwise(times), strict=True):
            if rows[y]:  # A viewer that can't animate shows the last frame.
                parts.append(
                    f'<g opacity="{int(end == 1)}">{rows[y]}<animate attributeName="opacity" '
                    f'values="0;1;0" keyTimes="0;{begin:.4f};{end:.4f}" calcMode="discrete" '
                    f'dur="{total:.1f}s" repeatCount="indefinite"/></g>'
                )
    used = max(y for _, rows in frames for y in range(ROWS) if rows[y]) + 2
    width, height = round(COLUMNS * WIDTH + 2 * MARGIN), used * HEIGHT + 2 * MARGIN + 6
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
            f'width="{width}" font-size="14" '
            'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace">',
            f'<rect width="100%" height="100%" rx="8" fill="{PAPER}"/>',
            *parts,
            "</svg>\n",
        ]
    )


if __name__ == "__main__":
    (ROOT / "docs/live-tree.svg").write_text(animation(record()), encoding="utf-8")
