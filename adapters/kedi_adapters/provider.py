"""The provider: where a request from the relay goes once admitted, with the key added."""

import functools
import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import attrs
import httpx2
import trio

from kedi_actors import ProfileError
from kedi_actors.adapter import ProviderError, describe, event_loop, text

Json: TypeAlias = dict[str, Any]

ENDED_EARLY = "the provider's response ended early"

_OF_ONE_HOP = ("accept-encoding", "connection", "content-length", "host", "transfer-encoding")
_ERROR_BYTES = 2000
# An error inside an HTTP 200 has only its type or code to say which status it stands for.
_STATUSES = {
    429: re.compile("rate_limit|slow_down"),
    400: re.compile("invalid|authentication|permission|not_found|too_large|billing|context|policy"),
}
_new_client = functools.partial(
    httpx2.AsyncClient,
    timeout=httpx2.Timeout(600, connect=10),
    limits=httpx2.Limits(max_connections=None),  # The runtime caps the requests in flight.
)


def key_in(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):  # The HTTP client's error would quote it.
        raise ProfileError(f"{variable} holds a character that no key has. Set it again.")
    return key


def missing_key(profile: str, variable: str) -> ProfileError:
    return ProfileError(
        f"Profile {profile!r} can't use its model: set {variable}. "
        'To try things without a key, use the model "offline".'
    )


@attrs.frozen
class Provider:
    _client: httpx2.AsyncClient
    _url: str
    _credential: Mapping[str, str] = attrs.field(repr=False)

    @classmethod
    async def open(
        cls, url_variable: str, default_url: str, credential: Mapping[str, str]
    ) -> "Provider":
        url = os.environ.get(url_variable) or default_url
        if not url.startswith(("http://", "https://")):
            raise ProfileError(f"{url_variable} must begin with https:// or http://.")
        side = await event_loop("trio")
        if (client := side.kept(__name__)) is None:
            # It reads certificates. Abandoning that is harmless, as nothing is open yet.
            built = await trio.to_thread.run_sync(_new_client, abandon_on_cancel=True)
            client = await side.keep(__name__, built)
        return cls(client, url.rstrip("/"), credential)

    async def post(self, target: str, headers: Mapping[str, str], body: Json) -> httpx2.Response:
        """Try once. The response is read whole, so that no tool runs ahead of the limits."""
        sent = {name: value for name, value in headers.items() if name not in _OF_ONE_HOP}
        try:
            return await self._client.post(
                self._url + target, headers={**sent, **self._credential}, content=json.dumps(body)
            )
        except httpx2.RequestError as error:
            raise self._error(f"can't be reached: {describe(error)}") from None

    def events(self, response: httpx2.Response) -> Iterator[Json]:
        """Raises `ProviderError` for an error, whether it's in the status or among the events."""
        status, headers = response.status_code, response.headers
        if not response.is_success:
            raise self._error(f"answered with status {status}: {response.text}", status, headers)
        frames: Iterator[str] = iter([response.text])  # Some gateways answer so with an error.
        if headers.get("content-type", "").startswith("text/event-stream"):
            frames = (each.data for each in httpx2.EventSource(response, max_event_size=None))
        for frame in frames:
            if not frame.startswith("{"):
                continue
            try:
                event = json.loads(frame)
            except ValueError:
                return
            yield event  # Even an error may tell of the tokens that were used.
            match event:
                case (
                    {"error": dict(error)}
                    | {"response": {"error": dict(error)}}
                    | ({"type": "error"} as error)
                ):
                    problem = f"broke off with {text.json_line(error)}"
                    raise self._error(problem, _status_of(error), headers)

    def _error(
        self, problem: str, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> ProviderError:
        for value in self._credential.values():
            problem = problem.replace(value.removeprefix("Bearer "), "[key]")
        problem = text.shorten(" ".join(problem.split()), _ERROR_BYTES)
        return ProviderError(f"the provider {problem}", status, headers)


def _status_of(error: Json) -> int | None:
    if isinstance(code := error.get("code"), int):
        return code
    kind = f"{code} {error.get('type')}"
    return next((status for status, words in _STATUSES.items() if words.search(kind)), None)
