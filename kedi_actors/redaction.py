"""Hiding secrets in the text of an error, before a model, a log or a terminal gets it.

Redact first and cut to size afterwards, as half of a secret isn't recognised.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus, unquote

MASK = "***"
SHORTEST_SECRET = 4
"""Hiding a shorter value, such as the 1 of DEBUG=1, would only garble an error."""

_SECRET_NAME = re.compile(
    r"""(?: keys? | token | secrets? | pass(?:word|wd|phrase)?s? | credentials? | cookies? | dsn
          | auth(?:orization)? | webhook | connection.?string | _pwd | _pat | jwt | salt
        )(?![a-z])""",
    re.IGNORECASE | re.VERBOSE,
)
_SWITCHES = {"true", "false", "none", "null"}

# No scan runs past the next place where one could start, which keeps the time linear.
_USERINFO = re.compile(
    r"""(?<=://)
        (?: [^/\s:\[]*+ : (?!\d+\b) (?:(?!://)\S)*  # A password may hold a slash, unlike a port.
          | [^/\s]*
        )(?=@)""",
    re.VERBOSE,
)
# A value leaves the quote that closes its URL, and the backslash that escapes that quote.
_QUERY = re.compile(r"""([?&#][\w%$][^\s'"=?&#]*+=)(?:[^\s&'"\\]++|['"\\](?=[\w%]))++""")
_BEARER = re.compile(r"(?<=Bearer )[\w.~+/=-]{16,}")


def redact(message: str, secrets: Iterable[str] = ()) -> str:
    """`message` without URL credentials, query values, `secrets` or the environment's secrets."""
    spellings = {each for secret in (*secrets, *_in_environment()) for each in _spellings(secret)}
    for secret in sorted(spellings, key=len, reverse=True):  # One may contain another.
        message = message.replace(secret, MASK)
    return _QUERY.sub(rf"\1{MASK}", _BEARER.sub(MASK, _USERINFO.sub(MASK, message)))


def names_a_secret(name: str) -> bool:
    """Whether a variable or an option of this name is likely to hold one."""
    return bool(_SECRET_NAME.search(name))


def _in_environment() -> Iterator[str]:
    for name, value in os.environ.copy().items():
        if names_a_secret(name) and value.lower() not in _SWITCHES:
            yield value
        if "://" in value:  # A driver may quote the password of DATABASE_URL on its own.
            for userinfo in _USERINFO.findall(value):
                password = userinfo.partition(":")[2]
                yield from (password, unquote(password))


def _spellings(secret: str) -> Iterator[str]:
    """As it is, and as a repr, JSON or a URL would quote it."""
    if len(secret := secret.strip()) >= SHORTEST_SECRET:
        raw = secret.encode(errors="backslashreplace")
        yield from (secret, repr(secret)[1:-1], json.dumps(secret)[1:-1])
        yield from (quote(raw), quote(raw, safe=""), quote_plus(raw))
