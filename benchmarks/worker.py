"""One contender's process. It answers each line of JSON on its input with one on its output.

For a profiler, it also runs one measure by itself:

    python -m cProfile -s tottime -m benchmarks.worker direct interrupt 2000
"""

import faulthandler
import gc
import json
import os
import pkgutil
import sys
import tempfile
import traceback
from importlib.metadata import version

import anyio

from benchmarks import environment
from benchmarks.catalog import CATALOG
from benchmarks.contender import Unsupported
from benchmarks.roster import ROSTER


async def serve(contender, requests, answer):
    async with contender.open():
        # Reading blocks the loop, so that a contender does nothing while it's another's turn.
        for request in requests:
            faulthandler.dump_traceback_later(request["timeout"], exit=True)
            answer(await _sample(contender, request))
            faulthandler.cancel_dump_traceback_later()


async def _sample(contender, request):
    measure = CATALOG[request["measure"]]
    try:
        take = pkgutil.resolve_name(f"benchmarks.measures.{measure.function}")
        samples = [await take(contender, **request["arguments"]) for _ in range(request["count"])]
    except Unsupported as reason:
        return {"unsupported": str(reason)}
    except Exception as error:
        traceback.print_exc()
        return {"failed": repr(error)}
    gc.collect()  # One measure's garbage isn't the next one's to pay for.
    return {"samples": samples}


def main(name, measure=None, count="1"):
    entry = ROSTER[name]
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints must stay out of the answers.

    def answer(value):
        print(json.dumps(value), file=output, flush=True)

    requests = map(json.loads, sys.stdin)
    if measure:
        arguments = CATALOG[measure].arguments
        requests = [dict(measure=measure, count=int(count), arguments=arguments, timeout=3600)]
    with tempfile.TemporaryDirectory() as home:
        environment.scrub(home)
        contender = pkgutil.resolve_name(f"benchmarks.contenders.{entry.factory}")(**entry.options)
        answer({"versions": {package: version(package) for package in entry.packages}})
        anyio.run(serve, contender, requests, answer, backend=contender.library)


if __name__ == "__main__":
    main(*sys.argv[1:])
