"""The `codex` driver: what all runs of one profile share."""

import functools
import os

import attrs

from kedi_actors.bridge.host import Host
from kedi_actors.port import Answer, Port, Setup
from kedi_adapters.codex import sandbox
from kedi_adapters.codex.config import Config
from kedi_adapters.codex.session import Session
from kedi_adapters.codex.turn import Turn
from kedi_adapters.provider import Provider, key_in, missing_key


@attrs.frozen
class CodexDriver:
    _config: Config
    _provider: Provider

    @classmethod
    async def connect(cls, setup: Setup, host: Host) -> "CodexDriver":
        config, key = Config.of(setup), key_in("OPENAI_API_KEY")
        if not (key or os.environ.get("OPENAI_BASE_URL")):  # Local servers often have none.
            raise missing_key(setup.profile, "OPENAI_API_KEY")
        default = "https://api.openai.com/v1"
        credential = {"authorization": f"Bearer {key}"} if key else {}
        provider = await Provider.open(host, "OPENAI_BASE_URL", default, credential)
        await sandbox.check(setup.profile)
        return cls(config, provider)

    async def __call__(self, port: Port) -> Answer:
        thread = self._config.thread(port)
        session: Session = await port.keep(functools.partial(Session.serve, thread, port.state))
        with port.native_stop(session.stop):
            return await Turn(port, session, self._provider).answer()
