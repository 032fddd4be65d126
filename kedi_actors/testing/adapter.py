"""An adapter for local models."""

from kedi_actors.adapter import Adapter
from kedi_actors.runtime.stand_in import StandIn


class ScriptedAdapter(StandIn, Adapter):
    """Runs a `ScriptedModel` or `offline` with no SDK at all, so it's fast on a virtual clock."""

    name = "scripted"

    def __init__(self, model: object = None) -> None:
        Adapter.__init__(self, model)
