"""The `codex` driver: what all runs of one profile share."""

import functools
import os

import attrs

from kedi_actors.adapter import Setup, Turn
from kedi_adapters.codex import sandbox
from kedi_adapters.codex.config import Config
from kedi_adapters.codex.serving import Serving
from kedi_adapters.codex.session import Session
from kedi_adapters.provider import Provider, key_in, missing_key


@attrs.frozen
class CodexDriver:
    _config: Config
    _provider: Provider

    @classmethod
    async def connect(cls, setup: Setup) -> "CodexDriver":
        config, key = Config.of(setup), key_in("OPENAI_API_KEY")
        if not (key or os.environ.get("OPENAI_BASE_URL")):  # Local servers often have none.
            raise missing_key(setup.profile, "OPENAI_API_KEY")
        default = "https://api.openai.com/v1"
        credential = {"authorization": f"Bearer {key}"} if key else {}
        provider = await Provider.open("OPENAI_BASE_URL", default, credential)
        await sandbox.check(setup.profile)
        return cls(config, provider)

    async def run(self, turn: Turn) -> None:
        thread = self._config.thread(turn)
        session: Session = await turn.keep(functools.partial(Session.serve, thread))
        with turn.native_stop(session.stop):
            await Serving(turn, session, self._provider).until_answered()
