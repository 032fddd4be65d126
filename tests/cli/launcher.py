"""The command, with tools for its programs to `> use:`. They log their calls to the file $CALLS."""

import functools
import os
from pathlib import Path

from kedi_actors import tool
from kedi_actors.cli import execution, main


def log(entry):
    with Path(os.environ["CALLS"]).open("a") as calls:
        print(entry, file=calls)
    return "Done."


@tool(risk="read_only")
async def look(path: str):
    return log(f"look {path}")


@tool(risk=lambda arguments: "sensitive" if arguments["path"] == "keys" else "mutating")
async def erase(path: str):
    return log(f"erase {path}")


@tool
async def write(path: str, text: str):
    return log(f"write {path}")


if __name__ == "__main__":
    tools = {"look": look, "erase": erase, "write": write}
    execution.load_program = functools.partial(execution.load_program, runtime_globals=tools)
    main()
