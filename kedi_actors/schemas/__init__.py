"""Typed and schema results: what a model is asked for, and whether its answer will do."""

from .answers import QUOTED
from .output import Checked, Output, output_for
from .verdicts import Mismatch, Runaway

__all__ = ["QUOTED", "Checked", "Mismatch", "Output", "Runaway", "output_for"]
