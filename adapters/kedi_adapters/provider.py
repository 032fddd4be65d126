"""The provider: where a request from the relay goes once admitted, with the key added."""

import functools
import json
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import attrs
import httpx2
import trio

from kedi_actors import ProfileError
from kedi_actors.adapter import ProviderError, describe, event_loop, text
from kedi_adapters.failures import error_in

Json: TypeAlias = dict[str, Any]

ENDED_EARLY = "the provider's response ended early"

_OF_ONE_HOP = ("accept-encoding", "connection", "content-length", "host", "transfer-encoding")
_ERROR_BYTES = 2000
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
class Answer:
    """A response, as far as it came. Iterating gives its events, and then raises its error."""

    status: int
    headers: Mapping[str, str]
    content: bytes
    """Empty if it was a stream."""
    _events: list[Json]
    _error: ProviderError | None

    def __iter__(self) -> Iterator[Json]:
        yield from self._events  # Even those before an error may tell of the tokens that were used.
        if self._error:
            raise self._error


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

    async def post(
        self, target: str, headers: Mapping[str, str], body: Json, watch: Callable[[Json], None]
    ) -> Answer:
        """Try once. Only `watch` sees events as they come, so no tool runs ahead of the limits."""
        sent = {name: value for name, value in headers.items() if name not in _OF_ONE_HOP}
        sent |= self._credential
        events: list[Json] = []
        content, error = b"", None

        def take(frame: str) -> None:
            nonlocal error
            if error or not frame.startswith("{"):
                return
            try:
                events.append(event := json.loads(frame))
            except ValueError:
                error = ProviderError(ENDED_EARLY)
                return
            if reported := error_in(event):
                error = self._error(reported.message, reported.status, response.headers)
            else:
                watch(event)

        url = self._url + target
        try:
            async with self._client.stream(
                "POST", url, headers=sent, content=json.dumps(body)
            ) as response:
                status, kind = response.status_code, response.headers.get("content-type", "")
                if not response.is_success:
                    content = await response.aread()
                    problem = f"the provider answered with status {status}: {response.text}"
                    error = self._error(problem, status, response.headers)
                elif kind.startswith("text/event-stream"):
                    # With no await in this loop, a cancellation unwinds the client's generators.
                    async for each in httpx2.EventSource(response, max_event_size=None):
                        take(each.data)
                else:  # Some gateways answer so with an error.
                    await response.aread()
                    take(response.text)
        except httpx2.RequestError as broken:
            error = error or self._error(f"the provider can't be reached: {describe(broken)}")
            if not events:
                raise error from None
        return Answer(status, response.headers, content, events, error)

    def _error(
        self, problem: str, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> ProviderError:
        for value in self._credential.values():
            problem = problem.replace(value.removeprefix("Bearer "), "[key]")
        problem = text.shorten(" ".join(problem.split()), _ERROR_BYTES)
        return ProviderError(problem, status, headers)
