"""The one logger that everything reports to."""

import logging

logger = logging.getLogger("kedi_actors")
