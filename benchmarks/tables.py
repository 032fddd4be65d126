"""A report as Markdown, padded so that it reads in a terminal too."""

from benchmarks.catalog import CATALOG, FIRE
from benchmarks.measures.trial import COUNTS
from benchmarks.roster import ROSTER


def markdown(report):
    sections = [_setting(report), _targets(report["targets"])]
    for measure, row in report["figures"].items():
        sections.append(f"**{CATALOG[measure].title}** (`{measure}`)")
        sections.append(
            (_fire if measure in FIRE else _soak if measure == "soak" else _timings)(row)
        )
    return "\n\n".join(filter(None, sections)) + "\n"


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def _setting(report):
    machine = (
        "{system}, {cpus} CPUs ({busy_percent:.0f}% busy beforehand), {memory_gib} GiB, {python}"
    )
    versions = {pair for each in report["versions"].values() for pair in each.items()}
    return (
        f"`{report['command']}` on {machine.format(**report['machine'])}, "
        f"in {report['seconds']:.0f} s, with "
        f"{', '.join(f'{package} {version}' for package, version in sorted(versions))}."
    )


def _targets(targets):
    rows = []
    for target in targets:
        unit = "x" if target["against"] else f" {CATALOG[target['measure']].unit}"
        rows.append(
            [
                f"{target['measure']}, {target['statistic']}",
                target["contender"],
                target["against"] or "",
                "" if target["value"] is None else f"{target['value']:.2f}{unit}",
                f"{target['limit']:.3g}{unit}",
                target["verdict"],
            ]
        )
    return rows and _table(["Measure", "Contender", "Against", "Measured", "At most", ""], rows)


def _timings(row):
    keys = [key for key in ("start", "end", "p50", "p99") if any(key in f for f in row.values())]
    rank = "end" if "end" in keys else "p50"
    best = min((figure[rank] for figure in row.values() if rank in figure), default=None)

    def cells(name, figure):
        values = [
            f"{number(figure[key])} {figure['unit']}" if key in figure else "" for key in keys
        ]
        return [*values, f"{figure[rank] / best:.1f}x", len(figure["samples"])]

    ranked = dict(sorted(row.items(), key=lambda item: item[1].get(rank, float("inf"))))
    return _by_contender([*keys, "Against the first", "Samples"], ranked, cells)


def _fire(row):
    def cells(name, figure):
        counts = [figure.get(key) for key in ("trials", "interrupts", "tools", *COUNTS)]
        verdict = "MISSED" if any(counts[3:]) else "met"
        return [
            *("can't" if count is None else f"{count:,}" for count in counts),
            verdict if ROSTER[name].kind == "ours" else "",
        ]

    headings = ["Trials", "Interrupts", "Tools", "Still running", "Overlapping", "Results lost"]
    return _by_contender([*headings, "No result", "All 0"], row, cells)


def _soak(row):
    def cells(name, figure):
        columns = zip(*(reading.values() for reading in figure["readings"]), strict=True)
        runs, *held = columns
        along = [" ".join(map(str, column)) for column in held]
        return [f"{runs[-1]:,}", *along, "met" if figure["flat"] else "MISSED"]

    headings = ["Runs", "Memory (MiB) at each tenth", "Threads", "File descriptors", "Flat"]
    return _by_contender(headings, row, cells)


def _by_contender(headings, row, cells):
    """A contender that has no figure keeps its row, and the reason follows the table."""
    rows, notes = [], []
    for name, figure in row.items():
        if reason := figure.get("failed") or figure.get("unsupported"):
            word = "FAILED" if "failed" in figure else "can't"
            rows.append([name, word, *[""] * (len(headings) - 1)])
            notes.append(f"- {name}: {reason}")
        else:
            rows.append([name, *cells(name, figure)])
    return "\n\n".join(filter(None, [_table(["Contender", *headings], rows), "\n".join(notes)]))


def _table(headings, rows):
    widths = [
        max(3, *(len(str(cell)) for cell in each)) for each in zip(headings, *rows, strict=True)
    ]
    return "\n".join(
        f"| {' | '.join(str(cell).ljust(width) for cell, width in zip(row, widths, strict=True))} |"
        for row in [headings, ["-" * width for width in widths], *rows]
    )
