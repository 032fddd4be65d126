"""uv run --group peers python -m benchmarks"""

import json
import shlex
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from importlib.util import find_spec

from benchmarks import report, tables
from benchmarks.catalog import CATALOG, FIRE
from benchmarks.options import parse
from benchmarks.process import Process
from benchmarks.roster import ROSTER
from benchmarks.schedule import Schedule


def main():
    options = parse()
    findings = measure(options)
    if options.quick:
        figures = {key: row for key, row in findings["figures"].items() if key in FIRE}
        print(tables.markdown(findings | {"figures": figures, "targets": []}))
        print(f"Ran {', '.join(findings['figures'])}.")
    else:
        publish(findings, options.output)
    return "\n".join(report.problems(findings)) or None


def measure(options):
    logs = options.output / "logs"
    logs.mkdir(parents=True, exist_ok=True)
    yours = {"adapter": options.adapter or "direct", "model": options.model}
    entries = ROSTER | {"yours": replace(ROSTER["yours"], options=yours)}
    machine, began = report.machine(), time.monotonic()
    with ExitStack() as stack:
        processes = {
            name: stack.enter_context(closing(Process(entries[name], logs)))
            for name in options.contenders
        }
        outcomes = Schedule([CATALOG[name] for name in options.measures], processes, options).run()
    return report.build(
        outcomes,
        command=shlex.join(["python", "-m", "benchmarks", *sys.argv[1:]]),
        machine=machine,
        seconds=time.monotonic() - began,
        versions={name: process.versions for name, process in processes.items()},
    )


def publish(findings, folder):
    (folder / "results.json").write_text(json.dumps(findings, indent=1), encoding="utf-8")
    text = tables.markdown(findings)
    (folder / "results.md").write_text(text, encoding="utf-8")
    print(text)
    if find_spec("matplotlib"):
        from benchmarks import plot

        plot.draw(findings, folder)
    else:
        print("There is no plot without matplotlib. Use: uv run --group peers", file=sys.stderr)
    print(f"The results are in {folder}.", file=sys.stderr)


sys.exit(main())
