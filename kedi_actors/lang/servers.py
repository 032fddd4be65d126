"""A `> mcp:` block as an `McpServer`."""

import os
import re
import shlex
from collections.abc import Mapping
from typing import Any

from kedi_actors.errors import ProfileError
from kedi_actors.lang.keys import Key
from kedi_actors.lang.span import Span
from kedi_actors.policy.graph import suggest
from kedi_actors.policy.mcp_server import McpServer, secret_arguments
from kedi_actors.redaction import MASK, redact

_KEYS = ("command", "args", "env", "url", "headers")
_VARIABLE = re.compile(r"\$(\$?)\{(\w+)}")
_KEY_IN_PATH = re.compile(r"(?<=[^/]/)[\w=-]{20,}")


def server_of(at: Span, keys: dict[str, Key], host: Mapping[str, object]) -> McpServer:
    variables = {**os.environ, "PROGRAM_DIR": at.folder, **host}
    fields: dict[str, Any] = {}
    for name, key in keys.items():
        if name in ("command", "url"):
            fields[name] = _filled(key.string(), key, variables)
        elif name == "args":
            fields[name] = [_filled(word, key, variables) for word in _words(key)]
        elif name not in _KEYS:
            raise key.at.error(f"An MCP server has no {name!r}.", suggest(name, _KEYS))
        elif key.inner:
            fields[name] = {n: _filled(k.string(), k, variables) for n, k in key.inner.items()}
        else:
            raise key.at.error(f"{name} takes a block.", "Indent a 'NAME: value' line below it.")
    try:
        return McpServer(**fields)
    except ProfileError as error:
        problem = str(error)
        named = [key.at for name, key in keys.items() if re.search(rf"\b{name}\b", problem)]
        raise (named[-1] if named else at).refusal(error) from None


def outline(keys: dict[str, Key]) -> list[str]:
    """What a valid block would run, reach and read. Variables stay names, and secrets hidden."""
    args = _words(keys["args"]) if "args" in keys else []
    pairs = {name: key.inner for name, key in keys.items() if key.inner and name != "args"}
    target = keys["url" if "url" in keys else "command"].string()
    texts = [target, *args, *(k.string() for inner in pairs.values() for k in inner.values())]
    read = [name for text in texts for escaped, name in _VARIABLE.findall(text) if not escaped]
    secrets = [word for word in secret_arguments(args) if not _VARIABLE.fullmatch(word)]
    if "url" in keys:
        lines = [f"url: {redact(_KEY_IN_PATH.sub(MASK, target))}"]
    else:
        lines = [f"command: {shlex.join(redact(word, secrets) for word in [target, *args])}"]
    lists: dict[str, Mapping[str, object]] = {**pairs, "reads variables": dict.fromkeys(read)}
    return lines + [f"  {label}: {', '.join(names)}" for label, names in lists.items() if names]


def _words(key: Key) -> list[str]:
    try:
        words = key.value() if key.inner or key.text.startswith("[") else shlex.split(key.text)
    except ValueError:
        words = None
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise key.at.error(
            "These args can't be read.",
            'Write words on this line, with each quote closed, or a list: ["--port", "80"]',
        )
    return words


def _filled(text: str, key: Key, variables: Mapping[str, object]) -> str:
    def fill(found: re.Match[str]) -> str:
        escaped, name = found.groups()
        if escaped:
            return found[0][1:]
        if not isinstance(value := variables.get(name), str | int | os.PathLike):
            raise key.at.error(
                f"${{{name}}} has no value.",
                "Set that environment variable, or give it as text in runtime_globals.",
            )
        return str(value)

    return _VARIABLE.sub(fill, text)
