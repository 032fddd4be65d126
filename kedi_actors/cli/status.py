"""Exit statuses. A signal gives 128 plus its number, as in a shell."""

OK = 0
FAILED = 1
BAD_INPUT = 2
SIGNALLED = 128
CLOSED_PIPE = SIGNALLED + 13
