"""One frame of the live tree. It always fits the terminal, since Rich can't redraw what doesn't."""

from collections.abc import Collection, Iterator

from rich.console import ConsoleOptions
from rich.text import Text

from kedi_actors.cli import escapes
from kedi_actors.cli.board import Run

HEADINGS = ("RUN", "STATE", "REV", "WAITING ON", "REQUESTS", "TOOLS", "TOKENS", "COST")
COLOURS = {"running": "cyan", "completed": "green", "failed": "red", "cancelled": "yellow"}
SPARE = ("TOOLS", "REQUESTS", "TOKENS", "COST", "REV", "WAITING ON")
"""The columns that a narrow window loses, in that order."""
# Before a child, before the last child, and beneath each of those.
GUIDES = ("├─ ", "└─ ", "│  ", "   ")
ASCII_GUIDES = ("|- ", "`- ", "|  ", "   ")


def draw(runs: Collection[Run], options: ConsoleOptions, picked: Run | None = None) -> Text:
    """Draw runs, given in the order started. Short of height, notes go first, then ended runs."""
    return _Frame(options, picked).draw(runs) if runs else Text()


class _Frame:
    def __init__(self, options: ConsoleOptions, picked: Run | None) -> None:
        self._options, self._picked = options, picked
        self._guides = ASCII_GUIDES if options.ascii_only else GUIDES
        # The margins leave room for an echoed ^C, and for the cursor's line.
        self._width = max(options.size.width - 2, 1)
        self._height = max(options.size.height - 1, 1)

    def draw(self, runs: Collection[Run]) -> Text:
        room = self._height - 1
        ranked = sorted(runs, key=lambda run: (run is self._picked, run.live))[::-1]  # Then newest.
        shown = set(runs) if len(runs) <= room else _with_ancestors(ranked, room - 1)
        hidden = [run for run in runs if run not in shown]
        with_notes = [run for run in ranked if run in shown and (run.commentary or run.redirected)]
        noted = [] if hidden else with_notes[: room - len(shown)]

        places = list(self._walk([run for run in runs if not run.parent], shown, None))
        rows = [[Text(heading, "dim") for heading in HEADINGS]]
        rows[0][0].pad_left(len(self._margin(None)))
        rows += [self._cells(run, guide) for run, guide, _ in places]
        heading, *aligned = self._align(rows)
        lines = [heading]
        for (run, _, below), row in zip(places, aligned, strict=True):
            lines += [row, self._note(run, below)] if run in noted else [row]
        if hidden:
            live = sum(run.live for run in hidden)
            lines.append(Text(f"+ {len(hidden)} more, {live} of them running", "dim"))
        return Text("\n").join(self._cut(line, self._width) for line in lines[-self._height :])

    def _walk(
        self, siblings: list[Run], shown: set[Run], indent: str | None
    ) -> Iterator[tuple[Run, str, str]]:
        """Each run, with the guides before it and before whatever is beneath it."""
        siblings = [run for run in siblings if run in shown]
        for run in siblings:
            last = run is siblings[-1]
            guide = "" if indent is None else indent + self._guides[last]
            below = "" if indent is None else indent + self._guides[2 + last]
            yield run, guide, below
            yield from self._walk(run.children, shown, below)

    def _cells(self, run: Run, guide: str) -> list[Text]:
        usage, widest = run.usage, max(self._width // 3, 12)
        name = self._cut(
            self._text(run.title, "bold reverse" if run is self._picked else "bold"), widest
        )
        return [
            Text.assemble(self._margin(run), (guide, "dim"), name),
            Text(run.state, COLOURS.get(run.state, "")),
            Text(str(run.revision), "bold magenta" if run.revision else ""),
            self._cut(self._text(run.waiting_on), widest),
            Text(str(usage.requests)),
            Text(str(usage.tool_calls)),
            Text(f"{usage.input_tokens + usage.output_tokens:,}"),
            Text("?" if usage.cost_usd is None else f"${usage.cost_usd:,.4f}"),
        ]

    def _align(self, rows: list[list[Text]]) -> list[Text]:
        columns = dict(zip(HEADINGS, zip(*rows, strict=True), strict=True))
        for heading, column in columns.items():
            width = max(cell.cell_len for cell in column)
            for cell in column:
                cell.align("right" if heading in HEADINGS[4:] else "left", width)
        for heading in SPARE:
            if sum(column[0].cell_len + 2 for column in columns.values()) - 2 <= self._width:
                break
            dropped = columns.pop(heading)
            if heading == "WAITING ON":  # Then what a run waits on stands for "running".
                states = zip(columns["STATE"][1:], dropped[1:], strict=True)
                merged = (waiting if waiting.plain.strip() else state for state, waiting in states)
                columns["STATE"] = (columns["STATE"][0], *merged)
        return [Text("  ").join(row) for row in zip(*columns.values(), strict=True)]

    def _margin(self, run: Run | None) -> str:
        return "" if self._picked is None else "> " if run is self._picked else "  "

    def _note(self, run: Run, below: str) -> Text:
        note = Text.assemble(
            self._margin(None), (below + self._guides[2 if run.children else 3], "dim")
        )
        if run.redirected:
            note.append("redirected  ", "magenta")
        if run.commentary:
            note.append(self._text(f'"{run.commentary}"', "italic"))
        return note

    def _text(self, text: str, style: str = "") -> Text:
        # What the terminal can't encode is replaced now, so that it's measured as it will be shown.
        encoding = self._options.encoding
        return Text(escapes.line(text).encode(encoding, "replace").decode(encoding), style)

    def _cut(self, text: Text, width: int) -> Text:
        text.truncate(width, overflow="crop" if self._options.ascii_only else "ellipsis")
        return text


def _with_ancestors(ranked: list[Run], room: int) -> set[Run]:
    """As many of the first runs as fit along with their ancestors."""
    shown: set[Run] = set()
    for run in ranked:
        path = [run]
        while parent := path[-1].parent:
            path.append(parent)
        if len(more := shown.union(path)) <= room:
            shown = more
    return shown
