"""The headline measures as one picture: a bar for each p50, and a whisker out to its p99."""

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.catalog import CATALOG, STEPS
from benchmarks.roster import ROSTER
from benchmarks.tables import number

PANELS = ("steps-chat", "interrupt", "delegation", "cancel", "memory")
COLOURS = {"ours": "#0072b2", "peer": "#999999", "control": "#d9d9d9"}


def draw(report, folder):
    """Write plot.svg and plot.png, unless the run has no timings."""
    figures = report["figures"]
    timed = [name for name in figures if CATALOG[name].unit]
    panels = [
        (name, key)
        for name in [name for name in PANELS if name in figures] or timed
        for key in (("start", "end") if CATALOG[name] in STEPS else ("p50",))
    ]
    if not panels:
        return
    rows, columns = (len(panels) + 1) // 2, min(len(panels), 2)
    picture = Figure(figsize=(6 * columns, 3.8 * rows), layout="constrained")
    for place, (name, key) in enumerate(panels, 1):
        _panel(picture.add_subplot(rows, columns, place), CATALOG[name], figures[name], key)
    picture.supxlabel(
        "Blue: kedi-actors. Bar: median. Whisker: p99, given enough samples. Shorter is better.\n"
        "{cpus} CPUs, {python}".format(**report["machine"]),
        fontsize="small",
    )
    with rc_context({"svg.hashsalt": "benchmarks"}):
        picture.savefig(folder / "plot.svg", metadata={"Date": None})
    picture.savefig(folder / "plot.png", dpi=120)


def _panel(axes, measure, row, key):
    names = [name for name in row if not name.endswith("-observed")]
    names.sort(key=lambda name: row[name].get(key, float("inf")))
    # One slow outlier must not flatten every bar, so a whisker may run off the edge.
    edge = 1.4 * max((row[name].get(key, 0) for name in names), default=0) or 1
    for place, name in enumerate(names):
        figure = row[name]
        if p50 := figure.get(key):
            axes.barh(place, p50, height=0.7, color=COLOURS[ROSTER[name].kind])
            if p99 := figure.get("p99"):
                axes.plot([p50, p99], [place + 0.3] * 2, color="#555555", linewidth=0.8)
            label = number(p50)
        else:
            label = "failed" if "failed" in figure else "can't"
        axes.text((p50 or 0) + edge / 100, place, label, va="center", fontsize="small")
    axes.set_yticks(range(len(names)), [name.removesuffix("-steps") for name in names])
    axes.set(xlim=(0, edge), ylim=(len(names) - 0.4, -0.6))
    part = "" if key == "p50" else f",\nat the {key} of a conversation"
    axes.set_title(f"{measure.title}{part} ({measure.unit})", loc="left", fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)
