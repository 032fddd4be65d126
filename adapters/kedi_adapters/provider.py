"""The provider: where a request from the relay goes once admitted, with the key added."""

import functools
import os
from collections.abc import Mapping

import attrs
import httpx2
import trio

from kedi_actors import text
from kedi_actors.bridge.host import Host
from kedi_actors.errors import ProfileError, describe
from kedi_adapters import retries

_OF_ONE_HOP = ("accept-encoding", "connection", "content-length", "host", "transfer-encoding")
_ERROR_BYTES = 2000
_new_client = functools.partial(
    httpx2.AsyncClient,
    timeout=httpx2.Timeout(600, connect=10),
    limits=httpx2.Limits(max_connections=None),  # The runtime caps the requests in flight.
)


class ProviderError(RuntimeError):
    def __init__(
        self, problem: str, *, may_pass: bool, refusal: httpx2.Response | None = None
    ) -> None:
        super().__init__(text.shorten(" ".join(problem.split()), _ERROR_BYTES))
        self._may_pass, self.refusal = may_pass, refusal

    async def pause(self, failures: int) -> None:
        """Wait until the next try is due, or raise this error if there is to be none."""
        asked = self.refusal.headers.get("retry-after", "") if self.refusal else ""
        seconds = retries.pause(failures, float(asked) if asked.isdecimal() else None)
        if seconds is None or not self._may_pass:
            raise self
        await trio.sleep(seconds)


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
        cls, host: Host, url_variable: str, default_url: str, credential: Mapping[str, str]
    ) -> "Provider":
        url = os.environ.get(url_variable) or default_url
        if not url.startswith(("http://", "https://")):
            raise ProfileError(f"{url_variable} must begin with https:// or http://.")
        side = await host.side("trio")
        if (client := side.kept(__name__)) is None:
            # It reads certificates. Abandoning that is harmless, as nothing is open yet.
            built = await trio.to_thread.run_sync(_new_client, abandon_on_cancel=True)
            client = await side.keep(__name__, built)
        return cls(client, url.rstrip("/"), credential)

    async def post(
        self, target: str, headers: Mapping[str, str], content: bytes
    ) -> httpx2.Response:
        """Try once. The response is read whole, so that no tool runs ahead of the limits."""
        sent = {name: value for name, value in headers.items() if name not in _OF_ONE_HOP}
        try:
            response = await self._client.post(
                self._url + target, headers={**sent, **self._credential}, content=content
            )
        except httpx2.RequestError as error:
            problem = f"the provider can't be reached: {describe(error)}"
            raise ProviderError(self._redact(problem), may_pass=True) from None
        if not response.is_success:
            status, said = response.status_code, response.text
            raise ProviderError(
                self._redact(f"the provider answered with status {status}: {said}"),
                may_pass=retries.may_pass(status) and "insufficient_quota" not in said,
                refusal=response,
            )
        return response

    def _redact(self, problem: str) -> str:
        for value in self._credential.values():
            problem = problem.replace(value.removeprefix("Bearer "), "[key]")
        return problem
