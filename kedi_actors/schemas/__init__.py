"""Typed and schema results: what a model is asked for, and whether its answer will do."""

from kedi_actors.schemas.answers import QUOTED
from kedi_actors.schemas.output import Checked, Output, output_for
from kedi_actors.schemas.verdicts import Mismatch, Runaway, gist

__all__ = ["QUOTED", "Checked", "Mismatch", "Output", "Runaway", "gist", "output_for"]
