"""An MCP server, as users declare it."""

import itertools
import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from types import MappingProxyType
from typing import Any, Never, Self
from urllib.parse import parse_qsl, unquote, urlsplit

import attrs

from kedi_actors.errors import ProfileError
from kedi_actors.policy.mcp_config import Config, filled, folders, read_config
from kedi_actors.redaction import names_a_secret, redact

_ENV = re.compile(r"[^=\0]+"), re.compile(r"[^\0]*"), "text without NUL"
_HEADERS = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII), re.compile(r"[ -~]*"), "one line of ASCII"


@attrs.frozen(init=False, repr=False)
class McpServer:
    """An MCP server: a `command` to start and talk to over stdio, or a streamable HTTP `url`.

    A command gets `args`, and a minimal environment plus `env`. A url gets `headers`. The values
    of `env` and `headers`, and credentials in a URL, are kept out of its repr and of errors.

    `name` goes before each tool's name. `tools` lists those to offer, and `read_only` those that
    need no approval, by the server's own names for them. `read_only=True` covers all.
    """

    command: str | None
    args: tuple[str, ...]
    env: Mapping[str, str] = attrs.field(hash=False)
    url: str | None
    headers: Mapping[str, str] = attrs.field(hash=False)
    name: str | None
    tools: tuple[str, ...] | None
    read_only: tuple[str, ...] | bool

    def __init__(
        self,
        *,
        command: str | os.PathLike[str] | None = None,
        args: Sequence[str | os.PathLike[str]] = (),
        env: Mapping[str, str] | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        name: str | None = None,
        tools: Collection[str] | None = None,
        read_only: Collection[str] | bool = False,
        **unknown: Never,
    ) -> None:
        if unknown:
            raise ProfileError(
                f"McpServer takes no {next(iter(unknown))!r}. For an entry of an mcpServers file, "
                "use McpServer.from_config."
            )
        if name is not None and not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise ProfileError("name must be a word, such as 'files'. It goes before tools' names.")
        if (command is None) == (url is None):
            raise ProfileError("An MCP server takes a command or a url. Give exactly one of them.")
        if url is not None and (args or env):
            raise ProfileError("args and env go with a command. For a url, use headers.")
        if command is not None and headers:
            raise ProfileError("headers go with a url. For a command, use env.")
        if isinstance(args, str) or not isinstance(args, Sequence):
            raise ProfileError("args must be a list. Write args=[...], an item for each argument.")
        program = None if command is None else _word("command", command)
        if program is not None and not program.strip():
            raise ProfileError("command is blank. Name the program that starts the server.")
        self.__attrs_init__(
            program,
            tuple(_word("Each item of args", arg) for arg in args),
            _pairs("env", env, *_ENV),
            None if url is None else _url(url),
            _pairs("headers", headers, *_HEADERS),
            name,
            None if tools is None else _names("tools", tools),
            read_only if isinstance(read_only, bool) else _names("read_only", read_only),
        )

    @classmethod
    def from_config(
        cls,
        config: Config,
        *,
        name: str | None = None,
        tools: Collection[str] | None = None,
        read_only: Collection[str] | bool | None = None,
        variables: Mapping[str, object] | None = None,
    ) -> list[Self]:
        """The servers of an `mcpServers` file or dict, each named by its key.

        `name` picks one of them, and `tools` and `read_only` replace that one's. `${NAME}` comes
        from `variables`, or else the environment.
        """
        entries, servers = read_config(config, name), []
        picks: dict[str, Any] = {"tools": tools, "read_only": read_only}
        given = {field: value for field, value in picks.items() if value is not None}
        if given and len(entries) > 1:
            raise ProfileError(f"{next(iter(given))} is about one server. Pick it with name.")
        values = {**os.environ, **folders(config), **(variables or {})}
        for entry in entries:
            try:
                servers.append(cls(**{k: filled(v, values) for k, v in entry.items()} | given))
            except ProfileError as error:
                where = f"In the server {entry['name']!r}: " if entry["name"] else ""
                raise ProfileError(f"{where}{error}") from None
        return servers

    def __str__(self) -> str:
        if self.name:
            return self.name
        if self.url:  # Some services put the key in the path.
            parts = urlsplit(self.url)
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        return redacted(self, shlex.join([str(self.command), *self.args]))

    def __repr__(self) -> str:
        return f"<McpServer {self}>"


def redacted(server: McpServer, message: str) -> str:
    """`message` without the server's secrets, which its own output may well quote."""
    return redact(message, _secrets(server))


def secret_arguments(args: Sequence[str]) -> Iterator[str]:
    """The values of options such as `--api-key VALUE` and `TOKEN=VALUE`."""
    for arg, following in itertools.zip_longest(args, args[1:], fillvalue=""):
        name, equals, value = arg.partition("=")
        if re.fullmatch(r"[\w-]+", name) and names_a_secret(name):
            if equals:
                yield value
            elif name.startswith("-") and not following.startswith("-"):
                yield following


def _secrets(server: McpServer) -> Iterator[str]:
    yield from server.env.values()
    yield from secret_arguments(server.args)
    for value in server.headers.values():
        yield from (value, value.rpartition(" ")[2])  # The token of "Bearer token".
    parts = urlsplit(server.url or "")
    for value in (parts.username or "", parts.password or ""):
        yield from (value, unquote(value))
    yield from (value for _, value in parse_qsl(parts.query))


# No error below quotes a value: a misplaced one may still be a secret.


def _word(what: str, word: object) -> str:
    word = os.fspath(word) if isinstance(word, os.PathLike) else word
    if not isinstance(word, str) or "\0" in word:
        raise ProfileError(
            f"{what} must be a path, or text without NUL, and this {type(word).__name__} isn't. "
            "Pass one string for each word."
        )
    return word


def _names(field: str, names: object) -> tuple[str, ...]:
    if isinstance(names, list | tuple | Set) and all(isinstance(name, str) for name in names):
        return tuple(sorted(set(names)))
    raise ProfileError(f"{field} must be a list of tools' names. Write {field}=['read_file'].")


def _pairs(
    field: str, pairs: object, names: re.Pattern[str], values: re.Pattern[str], wanted: str
) -> Mapping[str, str]:
    if not isinstance(pairs, Mapping | None):
        raise ProfileError(f"{field} must be a dict, not a {type(pairs).__name__}.")
    for name, value in (pairs or {}).items():
        if not isinstance(name, str) or not names.fullmatch(name):
            raise ProfileError(f"A name in {field} isn't valid. Keep each apart from its value.")
        if not isinstance(value, str) or not values.fullmatch(value):
            raise ProfileError(
                f"{name!r} in {field} must be {wanted}, and this {type(value).__name__} isn't. "
                "Check where the value comes from."
            )
    return MappingProxyType(dict(pairs or {}))


def _url(url: object) -> str:
    try:
        if isinstance(url, str) and url.isprintable():
            parts = urlsplit(url := url.strip())
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
                return url
    except ValueError:
        pass
    raise ProfileError(
        "url must start with http:// or https://, and have a valid host and port. "
        "Percent-encode any password in it."
    )
