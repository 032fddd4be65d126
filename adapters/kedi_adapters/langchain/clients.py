"""OpenAI's and Anthropic's clients, made to look at each whole response before LangChain reads it.

LangChain loses an error that is inside an HTTP 200, and raises for a whole reply if one call's
arguments are JSON but not an object. Both clients parse a response once and keep the result, so
such arguments are put inside an object there.
"""

import json
from contextlib import suppress
from typing import Any

from kedi_actors.adapter import ProviderError
from kedi_adapters.failures import error_in
from kedi_adapters.langchain.messages import AS_WRITTEN


def for_openai(client: Any) -> dict[str, Any]:
    """The fields of a chat model that use a copy of `client`."""
    client = client.with_options(max_retries=0)
    post = client.post

    async def checked(*args: Any, **options: Any) -> Any:
        response = await post(*args, **options)
        if options.get("stream"):
            return response
        _check(response.http_response)
        parsed = response.parse()
        calls = list(getattr(parsed, "output", None) or ())
        for choice in getattr(parsed, "choices", None) or ():
            calls += [call.function for call in choice.message.tool_calls or ()]
        for call in calls:
            written: Any = getattr(call, "arguments", None)
            with suppress(TypeError, ValueError):  # LangChain copes with what isn't JSON.
                if not isinstance(json.loads(written, strict=False), dict):
                    call.arguments = json.dumps({AS_WRITTEN: written})
        return response

    client.post = checked
    return {"root_async_client": client, "async_client": client.chat.completions}


def for_anthropic(client: Any) -> dict[str, Any]:
    async def checked(request: Any, call_next: Any) -> Any:
        response = await call_next(request)
        kind = response.http_response.headers.get("content-type", "")
        if response.http_response.is_success and not kind.startswith("text/event-stream"):
            await response.read()
            _check(response.http_response)
            for block in (await response.parse()).content:
                if block.type == "tool_use" and not isinstance(block.input, dict):
                    block.input = {AS_WRITTEN: json.dumps(block.input)}
        return response

    return {"_async_client": client.with_options(max_retries=0).with_middleware(checked)}


def _check(response: Any) -> None:
    try:
        error = error_in(response.json(), response.headers)
    except ValueError:
        error = ProviderError(f"the provider's answer isn't JSON: {response.text[:200]!r}")
    if error:
        raise error
