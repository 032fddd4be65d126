"""From a profile's `model` to a chat model that suits its event loop and never retries."""

import os
import sys
import weakref
from contextlib import aclosing
from typing import Any

import trio
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel

from kedi_actors import ProfileError
from kedi_actors.adapter import Setup, Side
from kedi_adapters.langchain import clients
from kedi_adapters.provider import key_in

TIMEOUT_SECONDS = 600  # LangChain's default is to wait for ever.

_WHOLE = {"streaming": False}  # Unless the run is streamed. Whole replies are easier to check.

_building: weakref.WeakKeyDictionary[Side, trio.Lock] = weakref.WeakKeyDictionary()
_loops: weakref.WeakKeyDictionary[object, weakref.ref[Side]] = weakref.WeakKeyDictionary()


async def open_model(setup: Setup, loop: Side) -> BaseChatModel:
    """The model stays open, with its connections, for as long as `loop` runs."""
    model = setup.model
    try:
        if isinstance(model, BaseChatModel):
            return await _adopt(model, loop)
        if isinstance(model, str) and all(model.partition(":")):
            return await _named(model, loop)
    except Exception as error:  # Each provider's package has its own kinds.
        shown = repr(model) if isinstance(model, str) else type(model).__name__
        raise ProfileError(
            f"Profile {setup.profile!r} can't use the model {shown}: {error}"
        ) from error
    problem = "has no model" if model is None else f"can't use the model {model!r}"
    raise ProfileError(
        f"Profile {setup.profile!r} {problem}. Give it, or the runtime, a LangChain chat model, "
        'a name of the form "provider:model", or "offline" to try things without a key.'
    )


def is_openai(model: BaseChatModel) -> bool:
    return _is_a(model, "langchain_openai.chat_models.base", "BaseChatOpenAI")


def is_anthropic(model: BaseChatModel) -> bool:
    return _is_a(model, "langchain_anthropic.chat_models", "ChatAnthropic")


def is_ollama(model: BaseChatModel) -> bool:
    return _is_a(model, "langchain_ollama.chat_models", "ChatOllama")


def _is_a(model: BaseChatModel, module: str, name: str) -> bool:
    """Without importing a provider's package, which takes seconds."""
    return isinstance(model, getattr(sys.modules.get(module), name, ()))


async def _named(name: str, loop: Side) -> BaseChatModel:
    key = BaseChatModel, name
    async with _building.setdefault(loop, trio.Lock()):  # One client for a burst of starts.
        if loop.kept(key) is None:
            # It imports the provider's SDK. Abandoning that is harmless, as nothing is open yet.
            built = await trio.to_thread.run_sync(_build, name, abandon_on_cancel=True)
            await loop.keep(key, aclosing(_Opened(built)))
    model: BaseChatModel = loop.kept(key).model  # type: ignore[union-attr]
    return model


class _Opened:
    def __init__(self, model: BaseChatModel) -> None:
        self.model = model

    async def aclose(self) -> None:
        if client := getattr(self.model, "http_async_client", None):
            await client.aclose()


def _build(name: str) -> BaseChatModel:
    """A name means what it does to the other adapters, and gets an HTTP client of its own."""
    provider, _, model = name.partition(":")
    options: dict[str, Any] = {"max_retries": 0}
    if provider in ("openai", "openai-chat"):
        import openai

        url = os.environ.get("OPENAI_BASE_URL")
        options |= {
            "use_responses_api": provider == "openai",
            "base_url": url,
            "api_key": _key("OPENAI_API_KEY", url and "unset"),  # Local servers often have none.
            "timeout": TIMEOUT_SECONDS,
            "http_async_client": openai.DefaultAsyncHttpxClient(),
        }
        provider = "openai"
    elif provider == "anthropic":
        import anthropic

        options |= {
            "api_key": _key("ANTHROPIC_API_KEY"),
            "timeout": TIMEOUT_SECONDS,
            "http_async_client": anthropic.DefaultAsyncHttpxClient(),
        }
    return _checked(init_chat_model(model, model_provider=provider, **options))


def _checked(model: Any) -> BaseChatModel:
    """OpenAI's or Anthropic's is copied, on the same connections, so as not to retry or stream."""
    checked: BaseChatModel = model
    if is_openai(model):
        checked = model.model_copy(update=_WHOLE | clients.for_openai(model.root_async_client))
    elif is_anthropic(model):
        checked = model.model_copy(update=_WHOLE | clients.for_anthropic(model._async_client))
    return checked


def _key(variable: str, default: str | None = None) -> str:
    if key := key_in(variable) or default:
        return key
    raise LookupError(f'set {variable}. To try things without a key, use the model "offline".')


async def _adopt(model: Any, loop: Side) -> BaseChatModel:
    if is_openai(model):
        await _claim(model.root_async_client, model, loop)
    elif is_anthropic(model):
        await _claim(model._async_client, model, loop)
    elif getattr(model, "max_retries", None):
        raise ValueError("its own retries wouldn't be counted. Build it with max_retries=0.")
    return _checked(model)


class _Lent(weakref.WeakSet[Any]):
    """Callers' clients, closed with the loop and not kept alive until then."""

    async def aclose(self) -> None:
        for client in list(self):
            await client.close()


async def _claim(client: Any, model: Any, loop: Side) -> None:
    if _loops.setdefault(model.http_async_client or client, weakref.ref(loop))() is not loop:
        raise ValueError(
            "it was already used on another event loop, and its HTTP client belongs to that one. "
            "Build a model for each, or name the model by string."
        )
    if model.http_async_client is None:  # Otherwise it's the caller's to close.
        (await loop.keep(_Lent, aclosing(_Lent()))).add(client)
