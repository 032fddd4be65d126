"""The one logger that everything reports to."""

import logging
import traceback

from kedi_actors.redaction import redact


def _redact_traceback(record: logging.LogRecord) -> bool:
    """Formatters print `exc_text` if it's set. The exception itself stays in `exc_info`."""
    if record.exc_info and (error := record.exc_info[1]):
        record.exc_text = redact("".join(traceback.format_exception(error))).rstrip("\n")
    return True


logger = logging.getLogger("kedi_actors")
logger.addFilter(_redact_traceback)
