"""Typed and schema results: what a model is asked for, and whether its answer will do."""

from .output import Checked, Output, output_for
from .verdicts import Mismatch, Runaway

__all__ = ["Checked", "Mismatch", "Output", "Runaway", "output_for"]
