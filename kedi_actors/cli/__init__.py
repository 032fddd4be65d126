"""The `kedi-actors` command."""

from kedi_actors.cli.commands import main

__all__ = ["main"]
