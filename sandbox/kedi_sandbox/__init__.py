"""Runs untrusted Python in Monty, with a set of async functions as its only way out."""
