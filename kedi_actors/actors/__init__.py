"""The actors, and the teardown that they share::

    Task                  mailbox: input from its owner and its children
    └── nursery
        ├── Attempt       one at a time, and an interrupt replaces it
        │   │             mailbox: input that the task has handed on
        │   └── nursery   the adapter call, and a Trio task for each tool call
        ├── Task ...      the children that its model starts
        └── Service       its backend's lasting process, if it has one

They know nothing of models, tools or profiles: a task is handed a `Job` that says what each of its
attempts does. All of this runs in one Trio run. Every change of state is a plain function with no
checkpoint in it, so nothing here needs a lock and nobody can see a change half made.

Whatever ends lets go of what supervised it. So it leaves no cycle, and is freed at once and not
in a pause of the garbage collector.
"""
