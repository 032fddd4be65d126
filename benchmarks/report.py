"""One run's findings, as plain data. The tables, the plot and the JSON all come from this."""

import math
import os
import platform
import statistics

import psutil

from benchmarks.catalog import CATALOG, FIRE
from benchmarks.measures.trial import COUNTS
from benchmarks.roster import ROSTER
from benchmarks.targets import judge

ENOUGH_FOR_P99 = 200


def machine():
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpus": os.cpu_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "python": f"{platform.python_implementation()} {platform.python_version()}",
        "busy_percent": psutil.cpu_percent(0.2),
    }


def build(outcomes, **context):
    figures = {
        measure: {name: _figure(CATALOG[measure], outcome) for name, outcome in row.items()}
        for measure, row in outcomes.items()
        if row
    }
    return context | {"figures": figures, "targets": judge(figures)}


def _figure(measure, outcome):
    if outcome.unsupported:
        return {"unsupported": outcome.unsupported}
    if outcome.failed:
        return {"failed": outcome.failed}
    if measure.unit is None:
        return outcome.samples[0]
    samples = outcome.samples
    if isinstance(samples[0], dict):
        summary = {key: statistics.median(each[key] for each in samples) for key in samples[0]}
    else:
        summary = {"p50": statistics.median(samples)}
        if len(samples) >= ENOUGH_FOR_P99:
            summary["p99"] = sorted(samples)[math.ceil(0.99 * len(samples)) - 1]
    return summary | {"unit": measure.unit, "samples": samples}


def problems(report):
    """What is wrong, as opposed to slow."""
    for measure, row in report["figures"].items():
        for name, figure in row.items():
            if "failed" in figure:
                yield f"{name} failed in {measure}: {figure['failed']}"
    for name, figure in [each for key in FIRE for each in report["figures"].get(key, {}).items()]:
        counts = {count: figure[count] for count in COUNTS if count in figure}
        if ROSTER[name].kind == "ours" and any(counts.values()):
            yield f"{name} broke the promise under fire: {counts}"
        if name == "naive" and figure.get("trials", 0) >= 100 and not all(counts.values()):
            yield f"A counter didn't fire for the naive loop, so its 0 proves little: {counts}"
