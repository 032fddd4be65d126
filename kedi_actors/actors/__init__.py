"""The actors, and the teardown that they share::

    owner ── task ── attempt (revision n) ──┬─ adapter calls, one after another
                                            ├─ tool calls
                                            └─ owner ── task ── attempt ── ...

All of this runs in one Trio run. Every change of state is a plain function with no checkpoint in
it, so nothing here needs a lock and nobody can see a change half made.
"""
