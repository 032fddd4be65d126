"""Conversations that outlast the process.

`records` are the plain values that are stored, and `writer` has the `Store` protocol and its actor
for a state file. The other modules are that file, its folder and its earlier format, and may block.
"""
