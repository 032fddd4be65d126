"""Reading the `mcpServers` JSON that desktop clients and editors keep, as arguments of `McpServer`.

No error here quotes a value, as these files hold keys.
"""

import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from kedi_actors.errors import ProfileError

Config: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]

MAX_BYTES = 16 * 1024 * 1024
VARIABLE = re.compile(r"\$\{(?:env:|input:)?(?P<name>[\w.-]+)(?::-(?P<default>[^{}]*))?}")

_FIELDS = {
    name: name for name in ("command", "args", "env", "url", "headers", "tools", "read_only")
}
_FIELDS |= {"serverUrl": "url", "httpUrl": "url", "includeTools": "tools"}
_TRANSPORT_KEYS = ("type", "transport", "transportType")
_TRANSPORTS = re.compile(r"stdio|local|remote|(streamable.?)?http", re.IGNORECASE)
# What another client shows, waits for or approves. Going without is safe.
_IGNORED = re.compile(
    r"name|description|icon|gallery|version|source|dev|disabled|enabled|"
    r"autoApprove|alwaysAllow|trust|\w*[tT]imeout\w*|comments?|[_$/#].*"
)
_REMEDIES = dict.fromkeys(("excludeTools", "disabledTools"), 'List the others under "tools".') | {
    "cwd": "Remove it, and set the profile's cwd, where its servers run.",
    "envFile": 'Put its variables under "env", as "${NAME}".',
}

# Editors allow these. Strings are matched only to be stepped over, and what is never closed runs to
# the end, which keeps the time linear.
_STRING = r'("(?:[^"\\]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\r\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[]}}])", re.DOTALL)


def read_config(config: Config, only: str | None) -> list[dict[str, Any]]:
    """The servers that are switched on, or the one named `only`. Variables aren't filled in."""
    entries = _entries(config if isinstance(config, Mapping) else _load(config))
    if only is not None:
        if only not in entries:
            known = ", ".join(map(repr, entries))
            raise ProfileError(f"No server is named {only!r}. Name one of {known}.")
        return [_fields(only, entries[only])]
    return [
        _fields(name, entry)
        for name, entry in entries.items()
        if entry.get("disabled") in (None, False) and entry.get("enabled") in (None, True)
    ]


def folders(config: Config) -> dict[str, Path]:
    """The variables that editors give such a file."""
    folder = Path.cwd() if isinstance(config, Mapping) else _path(config).absolute().parent
    project = folder.parent if folder.name in (".vscode", ".cursor") else folder
    return {"workspaceFolder": project, "userHome": _path("~")}


def filled(value: Any, variables: Mapping[str, object]) -> Any:
    """One argument, with a value for each `${NAME}` in it."""

    def fill(found: re.Match[str]) -> str:
        given = variables.get(found["name"])
        if found["default"] is not None and given in (None, ""):
            return found["default"]
        if not isinstance(given, str | int | os.PathLike):
            raise ProfileError(f"${{{found['name']}}} has no value. Set that environment variable.")
        return str(given)

    return _each(value, lambda item: VARIABLE.sub(fill, item) if isinstance(item, str) else item)


def _each(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, Mapping):
        return {name: change(item) for name, item in value.items()}
    return [change(item) for item in value] if isinstance(value, list) else change(value)


def _path(file: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(file))  # noqa: PTH111 (Path's raises for an unknown user)


def _load(file: object) -> object:
    if not isinstance(file, str | os.PathLike) or os.fspath(file).lstrip().startswith("{"):
        raise ProfileError("A config is the path of a file, or a dict. Parse JSON text first.")
    try:
        with _path(file).open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")
        text = data.decode(json.detect_encoding(data))
        for extra in (_COMMENT, _LAST_COMMA):  # Blanked, so that an error's line and column hold.
            text = extra.sub(lambda found: found[1] or re.sub(".", " ", found[0]), text)
        return json.loads(text, object_pairs_hook=_without_repeats)
    except OSError as error:
        problem = f"{error.strerror}. Give the path of a JSON file."
    except UnicodeError:
        problem = "it isn't UTF-8. Save it in that encoding."
    except (ValueError, RecursionError) as error:
        problem = f"{error}. Correct its JSON."
    raise ProfileError(f"Can't read {os.fspath(file)}: {problem}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if found.setdefault(name, value) != value and not name.startswith(("/", "_")):
            raise ValueError(f"{name!r} is given twice")
    return found


def _entries(document: Any) -> dict[str | None, Mapping[str, Any]]:
    match document:
        case {"mcpServers": servers} | {"servers": servers} | {"mcp": {"servers": servers}}:
            pass
        case {"command": str()} | {"url": str()}:
            return {None: document}
        case servers:
            pass
    if isinstance(servers, Mapping):
        entries = {
            n: entry for n, entry in servers.items() if not str(n).startswith(("/", "_", "$"))
        }
        if entries and all(isinstance(entry, Mapping) for entry in entries.values()):
            return entries
    raise ProfileError(
        'This config lists no servers. Write {"mcpServers": {"NAME": {"command": ...}}}, with an '
        "object for each server."
    )


def _fields(name: str | None, entry: Mapping[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {"name": name}
    who = "The server" if name is None else f"The server {name!r}"
    for key, value in entry.items():
        if value in (None, "", [], {}) and _FIELDS.get(key) != "tools":
            continue
        if key in ("args", "env", "headers"):  # People write a port as a number.
            fields[key] = _each(value, lambda v: json.dumps(v) if isinstance(v, int | float) else v)
        elif key in _FIELDS:
            fields[_FIELDS[key]] = None if value in ("*", ["*"]) else value
        elif key in _TRANSPORT_KEYS:
            if not _TRANSPORTS.fullmatch(str(value)):
                raise ProfileError(
                    f"{who} has a {key} other than stdio or http. If it is sse, use the server's "
                    "streamable HTTP url, which usually ends in /mcp."
                )
        elif not _IGNORED.fullmatch(str(key)):
            remedy = _REMEDIES.get(key, "Use command, args, env, url, headers, tools or read_only.")
            raise ProfileError(f"{who} has {key!r}, which can't be honoured. {remedy}")
    return fields
