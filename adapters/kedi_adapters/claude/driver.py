"""The `claude` driver: what all runs of one profile share."""

import attrs

from kedi_actors.adapter import Setup, Turn
from kedi_adapters.claude.exchange import Exchange
from kedi_adapters.claude.harness import Harness
from kedi_adapters.claude.launch import Launch
from kedi_adapters.provider import Provider, key_in, missing_key


@attrs.frozen
class ClaudeDriver:
    _launch: Launch
    _provider: Provider

    @classmethod
    async def connect(cls, setup: Setup) -> "ClaudeDriver":
        launch, credential = await Launch.checked(setup), _credential(setup.profile)
        default = "https://api.anthropic.com"
        return cls(launch, await Provider.open("ANTHROPIC_BASE_URL", default, credential))

    async def run(self, turn: Turn) -> None:
        try:
            harness = await self._harness_for(turn)
            async with harness.lent_to(turn):
                return await Exchange(turn, self._provider, harness).run()
        except ExceptionGroup as group:
            first: Exception = group
        while isinstance(first, ExceptionGroup):  # The rest only follow from it.
            first = first.exceptions[0]
        raise first

    async def _harness_for(self, turn: Turn) -> Harness:
        """The one that the task has kept, if that will do, or else a new one."""
        messages = (await turn.next_request()).messages
        new = Harness(self._launch, turn, messages)
        while (kept := await turn.keep(new.serve)) is not new:
            if await kept.is_ready_for(turn, messages):
                break
            await kept.close()
        return kept


def _credential(profile: str) -> dict[str, str]:
    if key := key_in("ANTHROPIC_API_KEY"):
        return {"x-api-key": key}
    if token := key_in("ANTHROPIC_AUTH_TOKEN"):
        return {"authorization": f"Bearer {token}"}
    raise missing_key(profile, "ANTHROPIC_API_KEY")
