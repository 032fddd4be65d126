"""Where Trio meets everything else: asyncio loops, threads and the application's own event loop.

Actors always live in one Trio run, their *home*. A `Host` names that run and the asyncio `Loop`
that goes with it. Work that leaves Trio can't be held in a nursery, so it is written into the
`Ledger` of the attempt that started it and stays there until it has really ended. A `Tracker`
keeps that entry for one call, and hooks tell it of the threads and processes that the call starts.
"""
