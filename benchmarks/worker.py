"""One contender's process. It answers each line of JSON on its input with one on its output.

It also takes samples of one measure by itself. They follow a warm-up, which `--profile` leaves out:

    python -m benchmarks.worker direct-steps steps-chat 5 --profile steps.prof
"""

import argparse
import cProfile
import faulthandler
import gc
import itertools
import json
import os
import pkgutil
import sys
import tempfile
import traceback
from contextlib import nullcontext
from importlib.metadata import version

import anyio

from benchmarks import environment
from benchmarks.catalog import CATALOG
from benchmarks.contender import Unsupported
from benchmarks.roster import ROSTER


async def serve(contender, requests, answer):
    async with contender.open():
        # Reading blocks the loop, so that a contender does nothing while it's another's turn.
        for _, rounds in itertools.groupby(requests, key=lambda request: request["measure"]):
            gc.collect()  # One measure's garbage isn't the next one's to pay for.
            for request in rounds:
                faulthandler.dump_traceback_later(request["timeout"], exit=True)
                answer(await _sample(contender, request))
                faulthandler.cancel_dump_traceback_later()


async def _sample(contender, request):
    measure = CATALOG[request["measure"]]
    try:
        take = pkgutil.resolve_name(f"benchmarks.measures.{measure.function}")
        samples = [await take(contender, **request["arguments"]) for _ in range(request["count"])]
    except Exception as error:
        cause = error
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        if isinstance(cause, Unsupported):
            return {"unsupported": str(cause)}
        traceback.print_exc()
        return {"failed": repr(cause)}
    return {"samples": samples}


def _alone(name, measure, count, profile):
    request = {"measure": measure, "count": 1, "timeout": 3600}
    yield request | {"arguments": CATALOG[measure].arguments_for(name, small=True)}
    with cProfile.Profile() if profile else nullcontext() as profiler:
        yield request | {"arguments": CATALOG[measure].arguments_for(name), "count": count}
    if profile:
        profiler.dump_stats(profile)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.worker")
    parser.add_argument("contender", choices=ROSTER)
    parser.add_argument("measure", choices=CATALOG, nargs="?")
    parser.add_argument("count", type=int, nargs="?", default=1)
    parser.add_argument("--options", type=json.loads, help="for the contender, as JSON")
    parser.add_argument("--profile", help="a file for cProfile's statistics of the main thread")
    given = parser.parse_args()
    entry = ROSTER[given.contender]
    output, requests = sys.stdout, map(json.loads, sys.stdin)
    if given.measure:
        if entry.name not in (able := CATALOG[given.measure].contenders):
            parser.error(f"{given.measure} is for {', '.join(able)}")
        requests = _alone(entry.name, given.measure, given.count, given.profile)
    else:
        output = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # Whatever a library prints must stay out of the answers.

    def answer(value):
        print(json.dumps(value), file=output, flush=True)

    with tempfile.TemporaryDirectory() as home:
        if entry.name != "yours":  # That one needs the user's keys.
            environment.scrub(home)
        environment.quieten()
        factory = pkgutil.resolve_name(f"benchmarks.{entry.factory}")
        contender = factory(**given.options or entry.options)
        answer({"versions": {package: version(package) for package in entry.packages}})
        anyio.run(serve, contender, requests, answer, backend=contender.library)


if __name__ == "__main__":
    main()
