"""The actors, and the teardown that they share::

    Owner
    └── Task                one for each start
        └── Attempt         one at a time, and an interrupt replaces it
            ├── Dialogue    calls the adapter until it has an answer
            ├── Call        one for each tool call
            └── Owner       of the children that its model starts

All of this runs in one Trio run. Every change of state is a plain function with no checkpoint in
it, so nothing here needs a lock and nobody can see a change half made.
"""
