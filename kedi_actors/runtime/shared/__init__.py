"""Runs in a database that other processes share. Trio only, and imported only on need.

- `held` is one conversation that this process may write, and `runs` has all of those.
- `recovery` brings back a lost tree. `takeover` does that for a scope, and hands trees over.
- `asking` sends commands to another process, and `serving` carries them out there. `attached` and
  `sessions` are the handles that are made of them, and `reading` is their stream.
- `approvals` lists and resolves what `held` has deferred.
"""
