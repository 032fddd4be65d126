"""The provider: where an admitted request goes, with the key that Codex never has."""

import functools
import os
from collections.abc import Mapping

import attrs
import httpx2
import trio

from kedi_actors import text
from kedi_actors.bridge.sides import Side
from kedi_actors.errors import ProfileError, describe
from kedi_adapters import retries
from kedi_adapters.codex.rpc import Json

_OF_ONE_HOP = ("accept-encoding", "connection", "content-length", "host", "transfer-encoding")
_ERROR_BYTES = 2000


class ProviderError(RuntimeError):
    def __init__(self, problem: str, may_pass: bool, retry_after: float | None = None) -> None:
        super().__init__(problem)
        self.may_pass, self.retry_after = may_pass, retry_after


@attrs.frozen
class Response:
    """A whole response. Codex gets it only afterwards, so no tool runs ahead of the limits."""

    content: bytes
    headers: list[tuple[str, str]]
    items: list[Json]
    usage: Json


@attrs.frozen
class Provider:
    _client: httpx2.AsyncClient
    _url: str
    _key: str = attrs.field(repr=False)

    @classmethod
    async def open(cls, profile: str, side: Side) -> "Provider":
        if not (key := os.environ.get("OPENAI_API_KEY", "").strip()):
            raise ProfileError(
                f"Profile {profile!r} needs a key for Codex. Set OPENAI_API_KEY, or try things "
                'without one by using the model "offline".'
            )
        if (client := side.kept(__name__)) is None:
            # It reads certificates. Abandoning that is harmless, as nothing is open yet.
            build = functools.partial(httpx2.AsyncClient, timeout=httpx2.Timeout(600, connect=10))
            built = await trio.to_thread.run_sync(build, abandon_on_cancel=True)
            client = await side.keep(__name__, built)
        base = os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
        return cls(client, f"{base.rstrip('/')}/responses", key)

    async def ask(self, body: Json, headers: Mapping[str, str]) -> Response:
        """Try once."""
        sent = {name: value for name, value in headers.items() if name not in _OF_ONE_HOP}
        sent["authorization"] = f"Bearer {self._key}"
        try:
            response = await self._client.post(self._url, json=body, headers=sent)
        except httpx2.TransportError as error:
            problem = f"the provider can't be reached: {self._quote(describe(error))}"
            raise ProviderError(problem, may_pass=True) from None
        if not response.is_success:
            status, wait = response.status_code, response.headers.get("retry-after", "")
            raise ProviderError(
                f"the provider answered with status {status}: {self._quote(response.text)}",
                retries.may_pass(status) and "insufficient_quota" not in response.text,
                float(wait) if wait.replace(".", "", 1).isdecimal() else None,
            )
        return _read(response)

    def _quote(self, words: str) -> str:
        return text.shorten(" ".join(words.replace(self._key, "[key]").split()), _ERROR_BYTES)


def _read(response: httpx2.Response) -> Response:
    items: list[Json] = []
    usage: Json = {}
    for event in httpx2.EventSource(response, max_event_size=None):
        match event.json() if event.data.startswith("{") else None:
            case {"type": "response.output_item.done", "item": item}:
                items.append(item)
            case {"response": {"usage": dict(reported)}}:
                usage = reported
    headers = [
        (name, value)
        for name, value in response.headers.items()
        if name.startswith(("content-type", "openai-", "x-"))
    ]
    return Response(response.content, headers, items, usage)
