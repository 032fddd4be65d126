"""From a profile's `model` to a Pydantic AI model that is open on the right event loop."""

import copy
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, cast

import attrs
import trio
from pydantic_ai.models import Model, infer_model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentedModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers import Provider
from pydantic_ai.settings import ModelSettings

from kedi_actors import ProfileError
from kedi_actors.adapter import Setup, Side, event_loop, host_library
from kedi_adapters.pydantic import bedrock
from kedi_adapters.pydantic.connections import pool_singly
from kedi_adapters.pydantic.shortcuts import preparing_once, with_shortcuts

_first_used_on: weakref.WeakKeyDictionary[Provider[Any], weakref.ref[Side]]
_first_used_on = weakref.WeakKeyDictionary()
_building: weakref.WeakKeyDictionary[Side, trio.Lock] = weakref.WeakKeyDictionary()
_names_that_need_asyncio: set[str] = set()

_ON_KNOWN_CLIENTS = {
    *("anthropic", "cerebras", "cloudflare", "crusoe", "deepseek", "github_copilot", "ollama"),
    *("openai", "openrouter", "snowflake", "zai"),
}
"""The modules of `pydantic_ai.models` that do nothing but call OpenAI's or Anthropic's client."""

_ON_CHAT_COMPLETIONS = {"OpenAIChatModel", "GroqModel", "HuggingFaceModel"}

_NAME = 'a name of the form "provider:model", such as "openai:gpt-5.6-luna"'
_OFFLINE = 'To try things without a key, use the model "offline".'


@attrs.frozen
class OpenModel:
    """A model, which stays open with its connections for as long as `side` runs."""

    model: Model
    side: Side
    settings: ModelSettings
    is_claude: bool
    may_force_calls: bool
    can_stream: bool
    streams_unasked: bool
    takes_only_text_results: bool
    sending: Callable[[], AbstractContextManager[None]]
    """To be held around each request."""

    @classmethod
    def of(cls, model: Model, side: Side, setup: Setup, may_stand_in: bool) -> "OpenModel":
        """`may_stand_in` says that no code of the user's will look for the very same object."""
        settings, inner = dict(setup.settings), list(_innermost(model))
        # The runtime retries, so that every try is counted.
        if quick := may_stand_in and _is_on_a_known_client(model) and with_shortcuts(model):
            model, settings["max_retries"] = quick, None
        else:
            if any(m.provider and "max_retries" not in m.unsupported_settings for m in inner):
                settings["max_retries"] = 0
            if may_stand_in and model is inner[0] and _module_of(model):
                model = preparing_once(model)
        if effort := settings.pop("effort", None):
            if not any(map(_thinks, inner)):  # Pydantic AI would drop the setting without a word.
                raise ProfileError(
                    f"Profile {setup.profile!r} has an effort, but Pydantic AI knows of none for "
                    f"{model.model_name!r}. Drop it, or use the provider's own setting, such as "
                    "openai_reasoning_effort."
                )
            settings.setdefault("thinking", effort)
        choices = [{**(each.settings or {}), **settings}.get("tool_choice") for each in inner]
        clients = bedrock.clients(inner)
        return cls(
            model,
            side,
            cast(ModelSettings, settings),
            is_claude=any(m.system == "anthropic" or "claude" in m.model_name for m in inner),
            may_force_calls="auto" not in choices,
            can_stream=all(map(_can_stream, inner)),
            streams_unasked=any(map(_streams_unasked, inner)),
            takes_only_text_results=any(map(_is_on_chat_completions, inner)),
            sending=partial(bedrock.one_try, clients) if clients else nullcontext,
        )


async def open_model(setup: Setup, *, is_direct: bool) -> OpenModel:
    model = setup.model
    inner = _innermost(model) if isinstance(model, Model) else ()
    layers = [setup.settings, *(each.settings or {} for each in inner)]
    over_http = all(each.get("openai_transport") != "websocket" for each in layers)
    prefer_trio = is_direct and over_http
    if isinstance(model, str) and not model.endswith(":"):
        return OpenModel.of(*await _open_named(model, setup, prefer_trio), setup, over_http)
    if isinstance(model, Model):
        # Under asyncio, its client may already belong to the application's loop.
        on_trio = prefer_trio and host_library() == "trio" and _runs_on_trio(model)
        side = await event_loop("trio" if on_trio else "asyncio")
        await _borrow(model, side, setup.profile)
        # A method that was patched on the object would send through it, and not through a view.
        is_patched = bool(vars(model).keys() & {"request", "request_stream"})
        return OpenModel.of(model, side, setup, prefer_trio and not is_patched)
    problem = "has no model" if model is None else f"has the model {model!r}, which can't be used"
    raise ProfileError(
        f"Profile {setup.profile!r} {problem}. Give it, or the runtime, a Pydantic AI model or "
        f"{_NAME}. {_OFFLINE}"
    )


async def _open_named(name: str, setup: Setup, prefer_trio: bool) -> tuple[Model, Side]:
    home, key = await event_loop("trio"), (Model, name)
    async with _building.setdefault(home, trio.Lock()):  # One client for a burst of starts.
        on_trio = prefer_trio and name not in _names_that_need_asyncio
        side = home if on_trio else await event_loop("asyncio")
        model = side.kept(key) or await _build(name, setup.profile)
        if on_trio and not _runs_on_trio(model):
            _names_that_need_asyncio.add(name)
            side = await event_loop("asyncio")
        return await side.keep(key, model), side


async def _build(name: str, profile: str) -> Model:
    try:
        # It imports the provider's SDK. Abandoning that is harmless, as nothing is open yet.
        return await trio.to_thread.run_sync(_named, name, abandon_on_cancel=True)
    except Exception as error:  # Each provider's SDK has its own kind for a missing credential.
        # Pydantic AI's advice on going without a key is for its own `Agent`.
        cause = str(error).partition(" To try Pydantic AI")[0].rstrip(".?")
        remedy = f"Use {_NAME}." if cause.startswith("Unknown model") else _OFFLINE
        raise ProfileError(
            f"Profile {profile!r} can't use the model {name!r}: {cause}. {remedy}"
        ) from error


def _named(name: str) -> Model:
    model = infer_model(name)
    if _is_on_a_known_client(model):
        pool_singly(model)
    return model


async def _borrow(model: Model, side: Side, profile: str) -> None:
    for provider in filter(None, (each.provider for each in _innermost(model))):
        if _first_used_on.setdefault(provider, weakref.ref(side))() is not side:
            raise ProfileError(
                f"The model object of profile {profile!r} was already used on another event loop, "
                "and its HTTP client belongs to that one. (Under Trio, the direct and pydantic "
                "adapters run on different loops.) Build a model for each, or name the model by "
                "string."
            )
        lent: _Lent = side.kept(_Lent) or await side.keep(_Lent, _Lent())
        lent.models[id(model)] = model
        if lent.watch(provider):
            await side.run(lent.close_orphans, "closing a model's client")


class _Lent:
    """Callers' models, none of which is kept alive. Each is closed with the loop, if not before."""

    def __init__(self) -> None:
        self.models = weakref.WeakValueDictionary[int, Model]()
        self._makers = weakref.WeakKeyDictionary[Any, weakref.ref[Provider[Any]]]()
        """The HTTP clients that providers made for themselves. One may outlive its provider."""
        self._orphans: list[Any] = []
        """A copy of each that nobody holds any more, which shares its connections."""

    def watch(self, provider: Provider[Any]) -> bool:
        """Returns whether any orphan is waiting to be closed."""
        if (client := provider._own_http_client) and client not in self._makers:
            self._makers[client] = weakref.ref(provider)
            weakref.finalize(client, self._orphans.append, copy.copy(client))
        return bool(self._orphans)

    async def close_orphans(self) -> None:
        while self._orphans:
            await self._orphans.pop().aclose()

    async def __aenter__(self) -> "_Lent":
        return self

    async def __aexit__(self, *exception: object) -> None:
        for model in list(self.models.values()):
            async with model:  # The last to leave a model closes its client.
                pass
        self._orphans += [client for client, maker in self._makers.items() if not maker()]
        await self.close_orphans()


def _runs_on_trio(model: Model) -> bool:
    """A class that isn't listed may await anything, so it gets the loop that it was written for."""
    if type(model) is FallbackModel:
        return all(map(_runs_on_trio, model.models))
    if type(model) is InstrumentedModel:
        return _runs_on_trio(model.wrapped)
    if not _is_on_a_known_client(model):
        return False
    # Neither SDK has a public way to tell whether it was given a client on aiohttp.
    return "aiohttp" not in str(type(cast(Any, model).client._client._transport)).lower()


def _is_on_a_known_client(model: Model) -> bool:
    return _module_of(model) in _ON_KNOWN_CLIENTS


def _module_of(model: Model) -> str | None:
    """Within `pydantic_ai.models`, if its class is from there."""
    package, _, module = type(model).__module__.partition(".models.")
    return module.partition(".")[0] if package == "pydantic_ai" else None


def _can_stream(model: Model) -> bool:
    if isinstance(model, FunctionModel):
        return model.stream_function is not None
    return type(model).request_stream is not Model.request_stream


def _streams_unasked(model: Model) -> bool:
    needs_to = model.profile.get("openai_responses_requires_streaming")
    return bool(needs_to) or _module_of(model) == "anthropic"


def _is_on_chat_completions(model: Model) -> bool:
    """By name, since importing a provider's SDK takes seconds."""
    return any(kind.__name__ in _ON_CHAT_COMPLETIONS for kind in type(model).__mro__)


def _thinks(model: Model) -> bool:
    return any(model.profile.get(key) for key in ("supports_thinking", "thinking_always_enabled"))


def _innermost(model: Model) -> Iterator[Model]:
    if isinstance(model, FallbackModel):
        for inner in model.models:
            yield from _innermost(inner)
    elif isinstance(model, WrapperModel):
        yield from _innermost(model.wrapped)
    else:
        yield model
