"""A control that shows that all four counters can fire: bare Trio, abandoning its threads."""

import inspect
from functools import partial

import trio

from benchmarks.contenders.bare_trio import BareTrio


class Naive(BareTrio):
    def as_async(self, fn):
        if inspect.iscoroutinefunction(fn):
            return fn
        return lambda **arguments: trio.to_thread.run_sync(
            partial(fn, **arguments), abandon_on_cancel=True
        )
