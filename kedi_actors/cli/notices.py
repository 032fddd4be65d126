"""Catching what the runtime and SDKs log or warn, which would be written raw and over the tree."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kedi_actors.errors import describe
from kedi_actors.redaction import redact


@contextmanager
def forwarded(warn: Callable[[str], None]) -> Iterator[None]:
    """Within this block, `warn` gets each as a bare message, on whichever thread it came from."""
    handler = _Handler(warn)
    logging.root.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(str(message))
            yield
    finally:
        logging.root.removeHandler(handler)


class _Handler(logging.Handler):
    def __init__(self, warn: Callable[[str], None]) -> None:
        super().__init__(logging.WARNING)
        self._warn = warn

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info and record.exc_info[1]
        self._warn(f"{record.getMessage()} {redact(describe(error)) if error else ''}".strip())
