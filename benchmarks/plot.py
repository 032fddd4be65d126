"""The headline measures as one picture: a bar for each p50, and a whisker out to its p99."""

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.catalog import CATALOG
from benchmarks.roster import ROSTER
from benchmarks.tables import number

PANELS = ("interrupt", "delegation", "cancel", "memory")
COLOURS = {"ours": "#0072b2", "peer": "#999999", "control": "#d9d9d9"}


def draw(report, folder):
    """Write plot.svg and plot.png, unless the run has no timings."""
    figures = report["figures"]
    timed = [name for name in figures if CATALOG[name].unit]
    if not (panels := [name for name in PANELS if name in figures] or timed):
        return
    rows, columns = (len(panels) + 1) // 2, min(len(panels), 2)
    picture = Figure(figsize=(6 * columns, 3.8 * rows), layout="constrained")
    for place, measure in enumerate(panels, 1):
        _panel(picture.add_subplot(rows, columns, place), CATALOG[measure], figures[measure])
    picture.supxlabel(
        "Blue: kedi-actors. Bar: p50. Whisker: p99. Shorter is better.\n"
        "{cpus} CPUs, {python}".format(**report["machine"]),
        fontsize="small",
    )
    with rc_context({"svg.hashsalt": "benchmarks"}):
        picture.savefig(folder / "plot.svg", metadata={"Date": None})
    picture.savefig(folder / "plot.png", dpi=120)


def _panel(axes, measure, row):
    names = [name for name in row if not name.endswith("-observed")]
    names.sort(key=lambda name: row[name].get("p50", float("inf")))
    # One slow outlier must not flatten every bar, so a whisker may run off the edge.
    edge = 1.4 * max((row[name].get("p50", 0) for name in names), default=0) or 1
    for place, name in enumerate(names):
        figure = row[name]
        if p50 := figure.get("p50"):
            axes.barh(place, p50, height=0.7, color=COLOURS[ROSTER[name].kind])
            axes.plot([p50, figure["p99"]], [place + 0.3] * 2, color="#555555", linewidth=0.8)
            label = number(p50)
        else:
            label = "failed" if "failed" in figure else "can't"
        axes.text((p50 or 0) + edge / 100, place, label, va="center", fontsize="small")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(0, edge), ylim=(len(names) - 0.4, -0.6))
    axes.set_title(f"{measure.title} ({measure.unit})", loc="left", fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)
