"""uv run --group peers python -m benchmarks"""

import json
import shlex
import sys
import time
from contextlib import ExitStack, closing

from benchmarks import report, schedule, tables
from benchmarks.catalog import CATALOG
from benchmarks.options import parse
from benchmarks.process import Process
from benchmarks.roster import ROSTER


def main():
    options = parse()
    logs = options.output / "logs"
    logs.mkdir(parents=True, exist_ok=True)
    machine, began = report.machine(), time.monotonic()
    with ExitStack() as stack:
        processes = {
            name: stack.enter_context(closing(Process(ROSTER[name], logs)))
            for name in options.contenders
        }
        outcomes = schedule.run([CATALOG[name] for name in options.measures], processes, options)
    findings = report.build(
        outcomes,
        command=shlex.join(["python", "-m", "benchmarks", *sys.argv[1:]]),
        machine=machine,
        seconds=time.monotonic() - began,
        versions={name: process.versions for name, process in processes.items()},
    )
    (options.output / "results.json").write_text(json.dumps(findings, indent=1))
    print(tables.markdown(findings))
    return "\n".join(report.problems(findings)) or None


sys.exit(main())
