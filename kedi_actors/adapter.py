"""The base class of every adapter."""

import abc
import importlib
from typing import Any, TypeVar, overload

import trio

from kedi_actors.bridge.host import Host
from kedi_actors.errors import ProfileError
from kedi_actors.models.prices import ModelName
from kedi_actors.policy.profile import Profile
from kedi_actors.port import Capabilities, Driver, Setup
from kedi_actors.runtime.runtime import KediRuntime

T = TypeVar("T")

# OpenAI's Responses API and Anthropic state no such limit.
_MAX_TOOLS = dict.fromkeys(("openai-chat", "groq", "deepseek"), 128) | dict.fromkeys(
    ("gemini", "google", "google-gla", "google_genai"), 512
)

_loaded: set[str] = set()


class Adapter(abc.ABC):
    """Translates between one SDK and the port. Importing or building one loads no SDK."""

    name: str
    extra: str | None = None
    capabilities = Capabilities()
    needs_stand_in = True
    """Whether the runtime must run a local model, such as `offline`, in this adapter's place."""
    takes_model = True
    """False if its agent has its own: a profile can't name one, and a default is ignored."""
    has_shell = False
    """Whether its agent can run commands here, and so is told where a skill's scripts are."""

    def __init__(self, model: object = None) -> None:
        self.model = model
        self._alone: KediRuntime | None = None

    @property
    def supports_stream_events(self) -> bool:
        return self.capabilities.supports_stream_events

    @property
    def state_format(self) -> str:
        """Names what `dump_state` gives. State stored under another name is not loaded."""
        return self.name

    def identify(self, model: object) -> ModelName | None:
        """Which model this is, for its price and for telemetry, if the adapter can tell."""
        known = isinstance(model, str) and self.capabilities.supports_token_limits
        return ModelName.parse(str(model)) if known else None

    def max_tools(self, model: object) -> int | None:
        """The most tools that this model's provider takes in a request, if that is known."""
        if isinstance(model, str):
            return _MAX_TOOLS.get(model.partition(":")[0])
        name = self.identify(model)
        return _MAX_TOOLS.get(name.provider or "") if name else None

    def dump_state(self, state: Any) -> Any:
        """In a thread, turn what a driver saved into JSON."""
        return state

    def load_state(self, stored: Any) -> Any:
        """The reverse, after `connect`. None or an error means a recap of the turns instead."""
        return stored

    @abc.abstractmethod
    async def connect(self, setup: Setup, host: Host) -> Driver:
        """On Trio, load the SDK and build whatever all runs of one profile can share.

        This comes before any budget is spent, so it's the place to raise `ProfileError` for a
        missing package, key or model.
        """

    async def load(self, module: str) -> None:
        """Import the module that needs the SDK, in a thread so that other runs go on."""
        if module in _loaded:
            return
        try:
            # An import has no effects to wait for, so it may be abandoned.
            await trio.to_thread.run_sync(importlib.import_module, module, abandon_on_cancel=True)
        except ImportError as error:
            extra = f"[{self.extra}]" if self.extra else ""
            raise ProfileError(
                f"The {self.name} adapter can't load its SDK: {error}. In a clone of kedi-actors, "
                f"run: pip install '.{extra}'"
            ) from error
        _loaded.add(module)

    async def invoke(self, prompt: str) -> str:
        """Run one prompt, with no tools, and return the model's text."""
        return (await self._runtime().run("agent", prompt)).task_summary

    @overload
    async def produce(self, prompt: str, output_type: type[T]) -> T: ...
    @overload
    async def produce(self, prompt: str, output_type: object) -> Any: ...
    async def produce(self, prompt: str, output_type: object) -> Any:
        """Run one prompt, with no tools, and return a validated instance of `output_type`."""
        return (await self._runtime().run("agent", prompt, output_type=output_type)).output

    def _runtime(self) -> KediRuntime:
        self._alone = self._alone or KediRuntime([Profile("agent", adapter=self)])
        return self._alone
