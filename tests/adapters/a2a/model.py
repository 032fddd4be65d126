"""How the A2A and ACP test agents ask the model. It loads fast, and hangs up if cancelled."""

import asyncio
import json
from contextlib import closing
from itertools import groupby
from urllib.parse import urlsplit


def heard(texts):
    """The parts of a prompt as chat messages, with any instructions as the system prompt."""
    return [
        {"role": "system" if text.startswith("Your instructions:") else "user", "content": text}
        for text in texts
    ]


def _alternating(messages):
    for role, group in groupby(messages, lambda message: message["role"]):
        if role == "user":
            yield {"role": role, "content": "\n".join(each["content"] for each in group)}
        else:
            yield from group


async def ask(url, messages):
    """Add the model's reply to `messages`, and return it."""
    body = json.dumps({"model": "test", "messages": list(_alternating(messages))}).encode()
    address = urlsplit(url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    with closing(writer):
        head = f"POST /v1/chat/completions HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n"
        writer.write(head.encode() + body)
        response = json.loads((await reader.read()).partition(b"\r\n\r\n")[2])
    if "error" in response:
        raise RuntimeError(response["error"]["message"])
    messages.append(response["choices"][0]["message"])
    return messages[-1]
