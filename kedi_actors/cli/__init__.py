"""The `kedi-actors` command."""

import signal
import sys

from kedi_actors.cli import status


def main() -> None:
    try:
        from kedi_actors.cli import commands

        commands.main()
    except KeyboardInterrupt:  # Before Typer is there to catch it.
        sys.exit(status.SIGNALLED + signal.SIGINT)
