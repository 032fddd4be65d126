"""A `> mcp:` block as `McpServer`s, and as `kedi-actors check` shows it."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kedi_actors.errors import ProfileError
from kedi_actors.lang.keys import Key
from kedi_actors.lang.span import Span
from kedi_actors.policy import mcp_config
from kedi_actors.policy.graph import suggest
from kedi_actors.policy.mcp_server import McpServer, secret_arguments
from kedi_actors.redaction import MASK, redact

_OF_ONE_SERVER = ("command", "args", "env", "url", "headers")
_KEYS = (*_OF_ONE_SERVER, "config", "name", "tools", "read_only")
_VARIABLE = re.compile(r"\$(\$?)\{(\w+)}")
_KEY_IN_PATH = re.compile(r"(?<=[^/]/)[\w=-]{20,}")


def servers_of(at: Span, keys: dict[str, Key], host: Mapping[str, object]) -> list[McpServer]:
    variables = _variables(at, host)
    fields = _fields(keys, lambda text, key: _filled(text, key, variables))
    try:
        if "config" not in fields:
            return [McpServer(**fields)]
        return McpServer.from_config(
            _config(keys, fields.pop("config")), **fields, variables=variables
        )
    except ProfileError as error:
        problem = str(error)
        named = [key.at for name, key in keys.items() if re.search(rf"\b{name}\b", problem)]
        raise (named[-1] if named else at).refusal(error) from None


def _variables(at: Span, host: Mapping[str, object]) -> dict[str, object]:
    return {**os.environ, "PROGRAM_DIR": at.folder, "PROGRAM_PYTHON": sys.executable, **host}


def outline(keys: dict[str, Key], host: Mapping[str, object]) -> list[str]:
    """What a valid block would run, reach and read. Variables stay names, and secrets hidden."""
    if not (key := keys.get("config")):
        fields = _fields(keys, lambda text, _: text)
        read = [name for escaped, name in _VARIABLE.findall(str(fields)) if not escaped]
        return _outline(fields, read)
    variables = _variables(key.at, host)
    fields = _fields(keys, lambda text, key: _filled(text, key, variables))
    lines = []
    for entry in mcp_config.read_config(_config(keys, fields["config"]), fields.get("name")):
        lines += _outline(entry, [name for name, _ in mcp_config.VARIABLE.findall(str(entry))])
    return lines


def _outline(fields: dict[str, Any], read: list[str]) -> list[str]:
    if url := fields.get("url"):
        first = f"url: {redact(_KEY_IN_PATH.sub(MASK, url))}"
    else:
        words = [fields["command"], *fields.get("args", ())]
        secrets = [word for word in secret_arguments(words) if not _VARIABLE.fullmatch(word)]
        first = f"command: {shlex.join(redact(word, secrets) for word in words)}"
    lists = {name: fields.get(name) for name in ("env", "headers")}
    lists["reads variables"] = dict.fromkeys(read)
    return [first, *(f"  {label}: {', '.join(names)}" for label, names in lists.items() if names)]


def _config(keys: dict[str, Key], path: str) -> str | Path:
    for name in keys.keys() & _OF_ONE_SERVER:
        raise keys[name].at.error(f"{name} can't go with config.", "Put it in that file.")
    return path if path.startswith("~") else keys["config"].at.folder / path


def _fields(keys: dict[str, Key], fill: Callable[[str, Key], str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, key in keys.items():
        if name in ("command", "url", "config", "name"):
            fields[name] = fill(key.string(), key)
        elif name == "read_only" and key.text.lower() in ("true", "false"):
            fields[name] = key.text.lower() == "true"
        elif name == "args":
            fields[name] = [fill(word, key) for word in _words(key)]
        elif name in ("tools", "read_only"):
            fields[name] = [tool for word in _words(key) for tool in word.split(",") if tool]
        elif name not in _KEYS:
            raise key.at.error(f"An MCP server has no {name!r}.", suggest(name, _KEYS))
        elif key.inner:
            fields[name] = {n: fill(k.string(), k) for n, k in key.inner.items()}
        else:
            raise key.at.error(f"{name} takes a block.", "Indent a 'NAME: value' line below it.")
    return fields


def _words(key: Key) -> list[str]:
    try:
        words = key.value() if key.inner or key.text.startswith("[") else shlex.split(key.text)
    except ValueError:
        words = None
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise key.at.error(
            f"The value of {key.name} can't be read.",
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
