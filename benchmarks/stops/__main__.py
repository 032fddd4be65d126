"""uv run --all-extras python -m benchmarks.stops 1000000"""

import argparse
import json
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

from benchmarks import report
from benchmarks.process import ROOT
from benchmarks.stops.trial import FAULTS

HOSTS = ("trio", "asyncio")
"""Trials with even seeds are played on the first, and the others on the second."""
CONTROL_STOPS, PROGRESS_SECONDS = 500, 10


class Worker(threading.Thread):
    """Keeps the latest totals of one process."""

    def __init__(self, *arguments):
        super().__init__()
        self.totals = {"counts": {}, "faults": {}, "failures": {}}
        self.memory = {}
        """The last reading in each tenth of its stops."""
        self._stops = arguments[-1]
        self.process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.stops.worker", *map(str, arguments)],
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the harness, and isn't one of the stops.
        )
        self.start()

    def run(self):
        with self.process:
            for line in self.process.stdout:
                self.totals = totals = json.loads(line)
                tenth = min(9, 10 * totals["counts"].get("stops", 0) // self._stops)
                self.memory[tenth] = totals["memory_mib"]

    def findings(self):
        return self.totals | {
            "memory_mib": [*self.memory.values()],
            "exit": self.process.returncode,
        }


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stops", description="Stop runs.")
    add = parser.add_argument
    add("stops", type=int, help="at least this many, half on Trio and half on asyncio")
    add("--adapter", choices=("direct", "claude", "codex"), default="direct")
    add("--seed", type=int, default=0, help="of the first trial. The next has one more")
    add("--output", type=Path, help="for the JSON. The default is in benchmarks/results")
    options = parser.parse_args()
    if options.stops < 1 or options.seed < 0:
        parser.error("there must be at least 1 stop, and the seed can't be negative")
    options.output = options.output or ROOT / f"benchmarks/results/stops-{options.adapter}.json"
    return options


def main():
    options, machine, began = parse(), report.machine(), time.monotonic()
    options.output.parent.mkdir(parents=True, exist_ok=True)
    control = Worker("control", "trio", 0, 1, CONTROL_STOPS)
    workers = {
        HOSTS[seed % 2]: Worker(options.adapter, HOSTS[seed % 2], seed, 2, share)
        for seed, share in enumerate([(options.stops + 1) // 2, options.stops // 2], options.seed)
        if share
    }

    def wind_up(number, frame):
        for worker in workers.values():
            worker.process.stdin.close()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, wind_up)
    told, live = set(), [control, *workers.values()]
    while live:
        live[0].join(PROGRESS_SECONDS)
        live = [worker for worker in live if worker.is_alive()]
        hosts = {host: worker.findings() for host, worker in workers.items()}
        findings = {
            "command": shlex.join(["python", "-m", "benchmarks.stops", *sys.argv[1:]]),
            "machine": machine,
            "seconds": round(time.monotonic() - began),
            "counts": _total(hosts, "counts"),
            "faults": dict.fromkeys([*FAULTS, "errors"], 0) | _total(hosts, "faults"),
            "hosts": hosts,
            "control": {key: control.totals[key] for key in ("counts", "faults")},
        }
        _write(options.output, findings)
        _progress(findings, options.stops, told)
    _summarize(findings)
    print(f"The results are in {options.output}.")
    return "\n".join(_problems(findings, options.stops)) or None


def _total(hosts, key):
    return dict(sorted(sum((Counter(host[key]) for host in hosts.values()), Counter()).items()))


def _write(path, findings):
    draft = path.with_name(f"{path.name}.new")
    draft.write_text(json.dumps(findings, indent=1), encoding="utf-8")
    draft.replace(path)


def _progress(findings, wanted, told):
    for name, host in findings["hosts"].items():
        for seed in host["failures"].keys() - told:
            told.add(seed)
            print(f"The trial with seed {seed} failed on {name}. {host['failures'][seed]}")
    stops, faults = findings["counts"].get("stops", 0), sum(findings["faults"].values())
    print(f"{findings['seconds']:5} s  {stops:,} of {wanted:,} stops, {faults} faults", flush=True)


def _summarize(findings):
    def listed(counts):
        return ", ".join(f"{name} {count:,}" for name, count in counts.items())

    print(f"Counts: {listed(findings['counts'])}.\nFaults: {listed(findings['faults'])}.")
    print(f"The control's faults: {listed(findings['control']['faults'])}.")
    for name, host in findings["hosts"].items():
        if stops := host["counts"].get("stops"):
            own, theirs = (1000 * host[k] / stops for k in ("cpu_seconds", "children_cpu_seconds"))
            print(
                f"On {name}, a stop took {own:.2f} ms of CPU, and {theirs:.2f} ms in child "
                f"processes. Memory in MiB: {' '.join(map(str, host['memory_mib']))}."
            )


def _problems(findings, wanted):
    if any(findings["faults"].values()):
        yield "Some trials failed. To try one's plan again, pass its seed as --seed."
    if quiet := [name for name in FAULTS if name not in findings["control"]["faults"]]:
        yield f"The control didn't trip {', '.join(quiet)}, so a 0 there proves little."
    for name, host in findings["hosts"].items():
        if host["exit"]:
            yield f"The process for {name} ended with status {host['exit']}."
    if findings["counts"].get("stops", 0) < wanted:
        yield "It ended before the last stop."


sys.exit(main())
