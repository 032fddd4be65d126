"""The one logger that everything reports to, and the guard around an application's hooks.

Hooks are called in the middle of a task's transitions, which an exception would leave half made.
"""

import functools
import logging
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from kedi_actors.redaction import redact

P = ParamSpec("P")
R = TypeVar("R")


class _GuardedLogger(logging.LoggerAdapter[logging.Logger]):
    def log(self, level: int, msg: object, *args: object, **options: Any) -> None:
        try:
            self.logger.log(level, msg, *args, stacklevel=2, **options)
        except KeyboardInterrupt:
            raise
        except BaseException:  # From a handler or a filter. `logging` reports its own this way.
            with suppress(Exception):
                traceback.print_exc()


def _redact_traceback(record: logging.LogRecord) -> bool:
    """Formatters print `exc_text` if it's set. The exception itself stays in `exc_info`."""
    if record.exc_info and (error := record.exc_info[1]):
        record.exc_text = redact("".join(traceback.format_exception(error))).rstrip("\n")
    return True


logger = _GuardedLogger(logging.getLogger("kedi_actors"))
logger.logger.addFilter(_redact_traceback)


def guarded(hook: Callable[P, R]) -> Callable[P, R | None]:
    """Have `hook` log what it would raise, and return None. Only Ctrl-C gets through."""

    @functools.wraps(hook)
    def call(*args: P.args, **kwargs: P.kwargs) -> R | None:
        try:
            return hook(*args, **kwargs)
        except KeyboardInterrupt:
            raise
        except BaseException:
            logger.exception("Telemetry failed in %s. The run goes on.", hook.__qualname__)
            return None

    return call
