"""Driving an ACP agent: one process for each task, and one prompt for each call."""

import shutil
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Self

import attrs
import trio
from acp import default_environment

from kedi_actors import McpServer, ProfileError
from kedi_actors.adapter import Reply, Setup, Turn, open_peer, redacted
from kedi_adapters.acp.connection import Connection
from kedi_adapters.acp.exchange import Exchange, go_on_from_saved
from kedi_adapters.acp.session import Session
from kedi_adapters.briefing import prompt


@attrs.frozen
class ACPDriver:
    _program: McpServer
    _executable: Path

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
        return cls(program, Path(found).absolute())

    async def run(self, turn: Turn) -> None:
        run, saved = turn.run, go_on_from_saved(turn)
        session = await turn.keep(partial(self._serve, run.cwd))
        if not session.id:
            await session.open(run.cwd, run.instructions, saved)
        request = await turn.next_request()

        async def ask() -> Reply:
            instructions = "" if session.has_system_prompt else request.instructions
            texts = prompt(request, instructions, has_session=session.id == saved)
            # No earlier, or a run that is stopped first would leave an empty session to resume.
            turn.save_session(session.id)
            exchange = Exchange(turn, session.id, partial(redacted, self._program))
            with turn.native_stop(session.cancel), closing(exchange):
                await session.prompt(texts, exchange)
            return Reply(exchange.answer)

        await turn.send(request, ask)

    async def _serve(self, cwd: Path, offer: Callable[[Session], None]) -> None:
        program = self._program
        command, env = (
            [str(self._executable), *program.args],
            default_environment() | {**program.env},
        )
        async with open_peer(command, cwd=cwd, env=env, with_daemons=True) as peer:
            offer(
                Session(Connection(peer, repr(self._executable.name), partial(redacted, program)))
            )
            await trio.sleep_forever()
