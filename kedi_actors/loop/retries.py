"""When to try a model request again. The runtime does it, so that every try is counted."""

import email.utils
import math
import random
import re
import time
from collections.abc import Mapping
from contextlib import suppress

import attrs

from kedi_actors.transcript import Tokens

FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 60
_PAUSES = (1, 2, 4)
_RATE_LIMIT_PAUSES = (4, 10, 20, 40, 70)
"""In first pauses. These add up to a minute or so, since most limits are per minute."""


_OVERFLOW = re.compile(
    r"context.(length|size|window|limit)|maximum context|(prompt|input) is too long"
    r"|too many (input )?tokens|token count.{0,20}exceeds|reduce the length",
    re.IGNORECASE,
)
_MEDIA = re.compile(r"image|vision|multi-?modal|pdf|document|media.type|input.file", re.IGNORECASE)


def _lowered(headers: Mapping[str, str] | None) -> dict[str, str]:
    return {name.lower(): value for name, value in (headers or {}).items()}


@attrs.define(auto_exc=True)
class ProviderError(Exception):
    """Raised by an adapter for a request that failed, so that the runtime can try it again.

    `status` is None if no whole response came. `retry` overrules what the status implies. If the
    runtime gives up, the run fails with this error's `__cause__`, or with this if it has none.
    """

    message: str
    status: int | None = None
    headers: dict[str, str] = attrs.field(default=None, converter=_lowered, repr=False)
    retry: bool | None = None
    tokens: Tokens = Tokens()
    """What the provider had reported before it broke off."""

    def __str__(self) -> str:
        return self.message

    @property
    def refuses_forced_calls(self) -> bool:
        said = self.message.lower().replace(" ", "_")
        return self.status in (400, 404, 422) and "tool_choice" in said

    @property
    def is_overflow(self) -> bool:
        return self.status == 413 or (self.status != 429 and bool(_OVERFLOW.search(self.message)))

    @property
    def may_refuse_attachments(self) -> bool:
        return self.status in (400, 404, 415, 422, 500) and bool(_MEDIA.search(self.message))

    @property
    def refuses_order_of_roles(self) -> bool:
        """A server that applies a chat template may report its objection as a 500."""
        return "after role" in self.message or "roles must alternate" in self.message


def pause(error: ProviderError, failures: int) -> float | None:
    """The seconds to wait before the next try, or None to give up."""
    pauses = _RATE_LIMIT_PAUSES if error.status == 429 else _PAUSES
    if failures > len(pauses) or not _may_pass(error):
        return None
    if (asked := _asked_pause(error.headers)) is not None:
        return max(asked, 0) if asked <= LONGEST_PAUSE_SECONDS else None
    return FIRST_PAUSE_SECONDS * pauses[failures - 1] * random.uniform(0.75, 1)


def _may_pass(error: ProviderError) -> bool:
    """As OpenAI's and Anthropic's own clients decide, except that a spent quota stays spent."""
    if error.retry is not None:
        return error.retry
    if "insufficient_quota" in error.message or error.is_overflow:
        return False
    if (advice := error.headers.get("x-should-retry")) in ("true", "false"):
        return advice == "true"
    return error.status is None or error.status in (408, 409, 429) or error.status >= 500


def _asked_pause(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if not math.isnan(amount := float(headers[name])):
                return amount * unit
    date = email.utils.parsedate_tz(headers.get("retry-after"))
    with suppress(ValueError, OverflowError):
        return email.utils.mktime_tz(date) - time.time() if date else None
    return None
