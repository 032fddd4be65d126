"""What the protocol modules share.

Each of them defines `NAME`, `PATH`, `TOO_LONG` (its words for a full context window) and these:

- `read(body)`: the fields of a `Request` that depend on the protocol.
- `check(request)`: raise `Refusal` if the provider would, beyond `history.check_common`.
- `plain(reply, request, new_id)`: the response as one JSON value.
- `stream(reply, request, new_id)`: the response as server-sent events.
- `error(status)`: the JSON body of an HTTP error.
"""

import json

SYSTEM_ROLES = ("system", "developer")


def texts(content):
    """The texts in a message's content, which is absent, a string or a list of parts."""
    if isinstance(content, str):
        return [content]
    return [part["text"] for part in content or [] if "text" in part]


def system_text(messages, preamble=None):
    contents = [each["content"] for each in messages if each.get("role") in SYSTEM_ROLES]
    return "\n".join(text for content in [preamble, *contents] for text in texts(content))


def tool_fields(tools, schema_key):
    named = {tool["name"]: tool for tool in tools if "name" in tool}
    return {
        "tools": {name: tool.get(schema_key) or {} for name, tool in named.items()},
        "descriptions": {name: tool.get("description") or "" for name, tool in named.items()},
    }


def halves(text):
    """Split streamed text, so that a client has to put its deltas together."""
    middle = len(text) // 2
    return [half for half in (text[:middle], text[middle:]) if half]


def event(kind, /, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def openai_error(status):
    kind = "server_error" if status.code >= 500 else "invalid_request_error"
    if status.code == 429:
        kind = "rate_limit_error"
    return {
        "error": {"message": status.message, "type": kind, "param": None, "code": status.error_code}
    }
