"""An adapter that is built when it's first needed."""

import threading
from collections.abc import Callable
from typing import Any

from kedi_actors.adapter import Adapter
from kedi_actors.errors import ProfileError


class LazyAdapter:
    """Stands for `factory()`, which is called once, on first use.

    A runtime checks capabilities as it's built, so giving it this adapter is a use.
    """

    def __init__(self, factory: Callable[[], Adapter]) -> None:
        if not callable(factory):
            raise ProfileError(
                f"LazyAdapter takes a function that builds an adapter, not {factory!r}. "
                "Write LazyAdapter(lambda: PydanticAdapter(...))."
            )
        self._factory, self._lock = factory, threading.Lock()
        self._adapter: Adapter | None = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Copying or inspecting it is not a use.
            raise AttributeError(name)
        return getattr(self.resolve(), name)

    def resolve(self) -> Adapter:
        with self._lock:
            if self._adapter is None:
                built: object = self._factory()
                built = built.resolve() if isinstance(built, LazyAdapter) else built
                if not isinstance(built, Adapter):
                    raise ProfileError(f"A LazyAdapter's factory gave {built!r}, not an adapter.")
                self._adapter = built
            return self._adapter
