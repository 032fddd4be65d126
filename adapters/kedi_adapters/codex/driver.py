"""The `codex` driver: what all runs of one profile share."""

import functools

import attrs

from kedi_actors.bridge.host import Host
from kedi_actors.port import Answer, Port, Setup
from kedi_adapters.codex import sandbox
from kedi_adapters.codex.config import Config
from kedi_adapters.codex.provider import Provider
from kedi_adapters.codex.session import Session
from kedi_adapters.codex.turn import Turn


@attrs.frozen
class CodexDriver:
    _config: Config
    _provider: Provider

    @classmethod
    async def connect(cls, setup: Setup, host: Host) -> "CodexDriver":
        config = Config.of(setup)
        provider = await Provider.open(setup.profile, await host.side("trio"))
        await sandbox.check(setup.profile)
        return cls(config, provider)

    async def __call__(self, port: Port) -> Answer:
        thread = self._config.thread(port)
        session: Session = await port.keep(functools.partial(Session.serve, thread, port.state))
        with port.native_stop(session.stop):
            return await Turn(port, session, self._provider).answer()
