"""Runs untrusted Python in Monty, from Trio. The code can call the given functions and no more."""

from kedi_sandbox.errors import CallFailed, CodeError
from kedi_sandbox.execution import Function, Outcome
from kedi_sandbox.limits import Limits
from kedi_sandbox.names import MODULES, identifiers
from kedi_sandbox.pool import Pool, open_pool

__all__ = [
    "MODULES",
    "CallFailed",
    "CodeError",
    "Function",
    "Limits",
    "Outcome",
    "Pool",
    "identifiers",
    "open_pool",
]
