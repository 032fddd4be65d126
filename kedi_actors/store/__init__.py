"""Conversations that outlast the process.

`records` are the plain values that are stored, and `interface` is what a runtime needs of a store.

- A state file: `writer` is its actor, over `file`, `archive`, `disk` and `version_1`.
- A database: `shared` is its actor, over the SQL in `tables`, `changes` and `mail`. `sqlite` and
  `postgres` have the little that differs between the two.

Only the actors may be called from Trio. The rest block, and run in threads.
"""
