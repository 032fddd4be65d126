# mypy: disable-error-code="import-untyped"
"""From a profile's `model` to an LM with no cache and no retries, open on the right event loop."""

import importlib.util
import os
from dataclasses import replace

import trio
from dspy._vendor.lm15 import AsyncAnthropicLM, AsyncOpenAILM
from dspy.clients.backend_selection import CLIENT_KEYS, BackendSelection, select_backend
from dspy.clients.base_lm import BaseLM
from dspy.clients.engines.lm15_engine import timeouts_for
from dspy.clients.errors import error_boundary
from dspy.clients.lm import LM
from dspy.clients.requests import build_request
from dspy.lm15 import AsyncLMRouter, CacheConfig, Request, RouterConfig, registered_providers

from kedi_actors import ProfileError
from kedi_actors.adapter import Setup, Side
from kedi_adapters.dspy.transport import Transport
from kedi_adapters.provider import key_in

_PLAIN = {"cache": False, "num_retries": 0, "max_retries": None}
# The Responses API takes a tool that doesn't say otherwise as strict, with no optional parameters.
_NOT_STRICT = {"openai_responses_compat": {"strict_tools": "include"}}


async def open_model(setup: Setup, loop: Side) -> tuple[BaseLM, Request, str | None]:
    """The LM, never the caller's own, a request with its settings, and which API it speaks."""
    model = setup.model
    is_name = isinstance(model, str) and all(model.partition(":"))
    if not is_name and not isinstance(model, BaseLM):
        problem = "has no model" if model is None else f"can't use the model {model!r}"
        raise ProfileError(
            f'Profile {setup.profile!r} {problem}. Name one as "provider:model", give a dspy.LM, '
            'or use "offline" to try things without a key.'
        )
    try:
        # These two import and read files. Abandoning that is harmless, as nothing is open yet.
        lm, blank, route = await trio.to_thread.run_sync(_prepare, setup, abandon_on_cancel=True)
        if route is None:
            return lm, blank, None
        name = f"{route.resolution.provider}:{route.resolution.model}"
        router = await _router(route, loop)
        with error_boundary(name):  # A missing key shows here.
            api = await trio.to_thread.run_sync(router.lm, name, abandon_on_cancel=True)
    except Exception as error:
        raise ProfileError(
            f"Profile {setup.profile!r} can't use the model {getattr(model, 'model', model)!r}: "
            f"{error}"
        ) from error
    # Around this same router, DSPy's own engine fetches a price list from the internet, and
    # guesses the end of tool arguments that were cut off.
    lm = lm.copy(model=name, engine=None, async_engine=router, **dict.fromkeys(CLIENT_KEYS))
    config, is_anthropic = blank.config, isinstance(api, AsyncAnthropicLM)
    extensions = config.extensions or {}
    if isinstance(api, AsyncOpenAILM):
        config = replace(config, extensions=_NOT_STRICT | extensions)
    elif is_anthropic and not config.cache and "cache_control" not in extensions:
        config = replace(config, cache=CacheConfig(prefix="history"))
    speaks = "anthropic" if is_anthropic else route.resolution.provider
    return lm, Request(name, blank.messages, config=config), speaks


def _prepare(setup: Setup) -> tuple[BaseLM, Request, BackendSelection | None]:
    """The route is None if the LM has an engine of its own, or goes through LiteLLM."""
    model = _named(setup.model) if isinstance(setup.model, str) else setup.model
    lm = model.copy(**{**setup.settings, **_PLAIN})
    blank = build_request(lm, "Replaced in each request.")
    if not isinstance(lm.engine, str):
        if lm.async_engine is None:
            raise ValueError("a blocking engine can't be cancelled. Give the LM an async_engine.")
        return lm, blank, None
    route = select_backend(lm, request=blank)
    if not route.native and not importlib.util.find_spec("litellm"):
        raise ValueError(
            "DSPy needs LiteLLM for this model or one of its settings. Check their spelling, or "
            "run: pip install 'dspy[litellm]'"
        )
    return lm, blank, route if route.native else None


def _named(name: str) -> LM:
    """A name means what it does to the other adapters. DSPy reads their variables differently."""
    provider = name.partition(":")[0]
    url = key = None
    if provider in ("openai", "openai-chat"):
        url = os.environ.get("OPENAI_BASE_URL")
        key = key_in("OPENAI_API_KEY") or (url and "unset")  # Local servers often have none.
    elif provider == "anthropic":
        url = os.environ.get("ANTHROPIC_BASE_URL")
        url, key = url and f"{url.rstrip('/')}/v1", key_in("ANTHROPIC_API_KEY")
    client = {option: value for option, value in (("api_base", url), ("api_key", key)) if value}
    return LM(name, engine="lm15", **client)


async def _router(route: BackendSelection, loop: Side) -> AsyncLMRouter:
    """One for each way to connect, with its connections, for as long as `loop` runs."""
    provider, clients = route.resolution.provider, route.clients
    key, url = clients.get("api_key"), clients.get("api_base") or clients.get("base_url")
    timeouts = timeouts_for(clients.get("timeout"))
    config = RouterConfig(
        api_keys={provider: key} if key else None,
        base_urls={provider: url} if url else None,
        transport=Transport(**RouterConfig(timeouts=timeouts).transport_kwargs()),
        providers=tuple(each.definition for each in registered_providers()),
    )
    identity = AsyncLMRouter, provider, key, url, timeouts
    return await loop.keep(identity, AsyncLMRouter(config))
