"""Driving an ACP agent: one process for each task, and one prompt for each call."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Self

import attrs
import trio
from acp import default_environment

from kedi_actors.errors import ProfileError
from kedi_actors.policy.mcp_server import McpServer, redacted
from kedi_actors.port import Answer, Port, Setup
from kedi_actors.processes.peer import open_peer
from kedi_adapters.acp.connection import Connection
from kedi_adapters.acp.session import Session
from kedi_adapters.acp.turn import Turn
from kedi_adapters.briefing import Memory, prompt


@attrs.frozen
class ACPDriver:
    _program: McpServer
    _executable: Path
    _instructions: str

    @classmethod
    def connect(cls, program: McpServer, setup: Setup) -> Self:
        # Found now, or a relative command would mean another file in each run's cwd.
        found = shutil.which(str(program.command), path=program.env.get("PATH"))
        if found is None:
            name = redacted(program, str(program.command))
            raise ProfileError(
                f"Profile {setup.profile!r}: there is no program {name!r} to run as an ACP agent. "
                "Install it or give its path, and put its arguments in args."
            )
        return cls(program, Path(found).absolute(), setup.instructions)

    async def __call__(self, port: Port) -> Answer:
        memory: Memory = port.state or Memory()
        session = await port.keep(partial(self._serve, port.cwd))
        texts = [] if session.id else await session.open(port.cwd, self._instructions, memory)
        inputs = await port.take_input()
        await port.admit_request()
        turn = Turn(port, session.id)
        with port.native_stop(session.cancel):
            port.confirm_delivery([item.id for item in inputs])
            await session.prompt([*texts, *prompt(inputs, port.output_schema)], turn)
        port.end_request()
        port.save(memory.after(session.id, inputs, turn.answer))
        return turn.answer

    async def _serve(self, cwd: Path, offer: Callable[[Session], None]) -> None:
        program = self._program
        command, env = (
            [str(self._executable), *program.args],
            default_environment() | {**program.env},
        )
        async with open_peer(command, cwd=cwd, env=env) as peer:
            offer(
                Session(Connection(peer, repr(self._executable.name), partial(redacted, program)))
            )
            await trio.sleep_forever()
