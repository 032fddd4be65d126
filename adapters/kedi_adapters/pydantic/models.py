"""From a profile's `model` to a Pydantic AI model that is open on the right event loop."""

import weakref
from collections.abc import Iterator
from typing import Any, cast

import trio
from pydantic_ai.models import Model, infer_model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers import Provider
from pydantic_ai.settings import ModelSettings

from kedi_actors.bridge.sides import Side
from kedi_actors.errors import ProfileError
from kedi_actors.models.offline import as_local
from kedi_actors.port import Setup
from kedi_adapters.pydantic.local import Local

_first_used_on: weakref.WeakKeyDictionary[Provider[Any], weakref.ref[Side]]
_first_used_on = weakref.WeakKeyDictionary()
_building: weakref.WeakKeyDictionary[Side, trio.Lock] = weakref.WeakKeyDictionary()

_NAME = 'a name of the form "provider:model", such as "openai:gpt-5.6-luna"'
_OFFLINE = 'To try things without a key, use the model "offline".'


async def open_model(setup: Setup, side: Side) -> Model:
    """The model stays open, with its connections, for as long as `side` runs."""
    model = setup.model
    if local := as_local(model):
        return Local(local)
    if isinstance(model, str) and not model.endswith(":"):
        key = Model, model
        async with _building.setdefault(side, trio.Lock()):  # One client for a burst of starts.
            return side.kept(key) or await side.keep(key, await _build(model, setup.profile))
    if isinstance(model, Model):
        _claim(model, side, setup.profile)
        if any(_providers(model)):
            lent: _Lent = side.kept(_Lent) or await side.keep(_Lent, _Lent())
            lent.models[id(model)] = model
        return model
    problem = "has no model" if model is None else f"has the model {model!r}, which can't be used"
    raise ProfileError(
        f"Profile {setup.profile!r} {problem}. Give it, or the runtime, a Pydantic AI model or "
        f"{_NAME}. {_OFFLINE}"
    )


class _Lent:
    """Callers' models. Each is closed with the loop if it's still alive, and none is kept alive."""

    def __init__(self) -> None:
        self.models = weakref.WeakValueDictionary[int, Model]()

    async def __aenter__(self) -> "_Lent":
        return self

    async def __aexit__(self, *exception: object) -> None:
        for model in list(self.models.values()):
            async with model:  # The last to leave a model closes its client.
                pass


def settings_for(model: Model, setup: Setup) -> ModelSettings:
    """The profile's settings, with the provider's own retries off: ours are counted."""
    settings = dict(setup.settings)
    if any(_providers(model)) and "max_retries" not in model.unsupported_settings:
        settings["max_retries"] = 0
    return cast(ModelSettings, settings)


async def _build(name: str, profile: str) -> Model:
    try:
        # It imports the provider's SDK. Abandoning that is harmless, as nothing is open yet.
        return await trio.to_thread.run_sync(infer_model, name, abandon_on_cancel=True)
    except Exception as error:  # Each provider's SDK has its own kind for a missing credential.
        # Pydantic AI's advice on going without a key is for its own `Agent`.
        cause = str(error).partition(" To try Pydantic AI")[0].rstrip(".?")
        remedy = f"Use {_NAME}." if cause.startswith("Unknown model") else _OFFLINE
        raise ProfileError(
            f"Profile {profile!r} can't use the model {name!r}: {cause}. {remedy}"
        ) from error


def _claim(model: Model, side: Side, profile: str) -> None:
    for provider in _providers(model):
        if _first_used_on.setdefault(provider, weakref.ref(side))() is not side:
            raise ProfileError(
                f"The model object of profile {profile!r} was already used on another event loop, "
                "and its HTTP client belongs to that one. (The direct and pydantic adapters run on "
                "different loops.) Build a model for each, or name the model by string."
            )


def _providers(model: Model) -> Iterator[Provider[Any]]:
    if isinstance(model, FallbackModel):
        for inner in model.models:
            yield from _providers(inner)
    elif isinstance(model, WrapperModel):
        yield from _providers(model.wrapped)
    elif model.provider is not None:
        yield model.provider
