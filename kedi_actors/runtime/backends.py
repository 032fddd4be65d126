"""An adapter as the runtime knows it, and finding one by name."""

import abc
import functools
import threading
from collections.abc import Awaitable, Callable
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from kedi_actors.errors import ProfileError
from kedi_actors.loop.turn import Turn
from kedi_actors.loop.values import Capabilities, Setup
from kedi_actors.policy.graph import suggest
from kedi_actors.policy.prices import ModelName

BY_INSTANCE = {"a2a": "A2AAdapter", "acp": "ACPAdapter"}
"""Classes of `kedi_adapters` that a name can't build, since each needs to be told of its agent."""

# OpenAI's Responses API and Anthropic state no such limit.
_MAX_TOOLS = dict.fromkeys(("openai-chat", "groq", "deepseek"), 128) | dict.fromkeys(
    ("gemini", "google", "google-gla", "google_genai"), 512
)


class Backend(abc.ABC):
    """What an adapter declares, and what the runtime calls. See `kedi_actors.adapter`."""

    name: str
    model: object = None
    capabilities = Capabilities()
    takes_model = True
    """False if its agent has its own: a profile can't name one, and a default is ignored."""
    has_own_agent = False
    """Whether it runs an application's agent, with tools of its own. Turns then have `own`."""
    output_type: object = None
    """That agent's, for a profile that names none."""
    effort_setting: str | None = None
    """The key of `settings` under which it gets a profile's `effort`. None if it has no effort."""
    has_shell = False
    """Whether its agent can run commands here, and so is told where a skill's scripts are."""
    manages_context = False
    """True if its agent keeps its own context from filling, so that the runtime must not."""
    uses_result_tool = True
    """False if it has another way to ask for a structured answer, which then comes as JSON text."""

    @property
    def format(self) -> str:
        """Names what it puts in a reply's `data` and in `save_session`. No other is given that."""
        return self.name

    def identify(self, model: object) -> ModelName | None:
        """Which model this is, for its price and for telemetry, if the adapter can tell."""
        known = isinstance(model, str) and self.capabilities.supports_token_limits
        return ModelName.parse(str(model)) if known else None

    def context_window(self, setup: Setup) -> int | None:
        """The tokens that a request may hold, if its own settings say. Called once it's open."""
        return None

    def max_tools(self, model: object) -> int | None:
        """The most tools that this model's provider takes in a request, if that is known."""
        if isinstance(model, str):
            return _MAX_TOOLS.get(model.partition(":")[0])
        name = self.identify(model)
        return _MAX_TOOLS.get(name.provider or "") if name else None

    @abc.abstractmethod
    def with_stand_in(self, model: "Backend") -> "Backend":
        """What serves a profile whose model is itself an adapter, as a scripted model is."""

    @abc.abstractmethod
    def open(self, setup: Setup) -> Awaitable[Any]:
        """On Trio, have it connect."""

    @abc.abstractmethod
    def drive(self, turn: Turn) -> Awaitable[None]:
        """On Trio, have it take a turn."""


class LazyAdapter:
    """Stands for `factory()`, which is called once, on first use.

    A runtime checks capabilities as it's built, so giving it this adapter is a use.
    """

    def __init__(self, factory: Callable[[], Any]) -> None:
        if not callable(factory):
            raise ProfileError(
                f"LazyAdapter takes a function that builds an adapter, not {factory!r}. "
                "Write LazyAdapter(lambda: PydanticAdapter(...))."
            )
        self._factory, self._lock = factory, threading.Lock()
        self._adapter: Backend | None = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Copying or inspecting it is not a use.
            raise AttributeError(name)
        return getattr(self.resolve(), name)

    def resolve(self) -> Backend:
        with self._lock:
            if self._adapter is None:
                built = self._factory()
                built = built.resolve() if isinstance(built, LazyAdapter) else built
                if not isinstance(built, Backend):
                    raise ProfileError(f"A LazyAdapter's factory gave {built!r}, not an adapter.")
                self._adapter = built
            return self._adapter


@functools.cache
def installed(group: str = "kedi_actors.adapters") -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=group)}


def find(adapter: object) -> Backend:
    if isinstance(adapter, str):
        if adapter in BY_INSTANCE.keys() - installed():
            raise ProfileError(
                f"The {adapter} adapter needs to be told of its agent. "
                f"Write adapter=kedi_adapters.{BY_INSTANCE[adapter]}(...), or for a .kedi "
                "program, put that in runtime_globals and give its name."
            )
        if adapter not in installed():
            is_model = ":" in adapter or stand_in(adapter)
            raise ProfileError(
                f"No adapter named {adapter!r} is installed. "
                f"{'A model goes in model=.' if is_model else suggest(adapter, installed())}"
            )
        adapter = installed()[adapter].load()()
    if isinstance(adapter, LazyAdapter):
        adapter = adapter.resolve()
    if not isinstance(adapter, Backend):
        remedy = f"Write {adapter.__name__}()." if isinstance(adapter, type) else ""
        raise ProfileError(
            f"adapter must be a name or an adapter instance, not {adapter!r}. "
            f"{remedy or 'A model goes in model=.'}"
        )
    return adapter


def stand_in(model: object) -> Backend | None:
    """The local model that `model` is or names, such as "offline"."""
    if isinstance(model, str) and ":" not in model:
        point = installed("kedi_actors.models").get(model)
        model = point and point.load()()
    return model if isinstance(model, Backend) else None
