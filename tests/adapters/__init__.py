"""What is particular to one adapter. What they all share is in `tests/conformance`."""
