"""Turning users' objects and errors into what can cross to another process."""

import io
import pickle
import pkgutil
import sys
import traceback
from contextlib import suppress
from typing import Any, Self

import attrs
import ray.cloudpickle

from kedi_actors.errors import describe
from kedi_actors.redaction import redact

cloudpickle: Any = ray.cloudpickle  # It has no annotations.

unpack = pickle.loads


def pack(value: object) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


class _Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        # `@tool` takes its function's name, so that function would be copied with all the globals
        # that it uses. Like any other function of a module, it should be imported instead.
        if hasattr(type(obj), "__get__") and hasattr(obj, "_kedi_declaration"):
            module, name = obj.__module__, getattr(obj, "__qualname__", "")
            copied = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
            importable = not any(f"{module}.".startswith(f"{each}.") for each in copied)
            if importable and getattr(sys.modules.get(module), name, None) is obj:
                return pkgutil.resolve_name, (f"{module}:{name}",)
        return super().reducer_override(obj)


@attrs.frozen
class Failure:
    """An exception that was raised in the other process."""

    _module: str
    _name: str
    _text: str
    _traceback: str
    _packed: bytes | None

    @classmethod
    def of(cls, error: BaseException) -> Self:
        packed = None
        with suppress(Exception):
            # SystemExit and its kind are news about that process, not orders for this one.
            packed = pack(error) if isinstance(error, Exception) else None
        kind = type(error)
        text = describe(error).removeprefix(kind.__name__).removeprefix(": ")
        return cls(
            kind.__module__, kind.__name__, text, "".join(traceback.format_exception(error)), packed
        )

    def redacted(self) -> Self:
        """For one that a model may read, as only this process knows its own environment."""
        return attrs.evolve(self, text=redact(self._text), traceback=redact(self._traceback))

    def error(self) -> Exception:
        """A copy of it, or else an exception that reads the same. No SDK is loaded for this."""
        error: Exception = type(self._name, (Exception,), {})(self._text)
        if self._packed and self._module in sys.modules:
            with suppress(Exception):
                copy = unpack(self._packed)
                error = copy if describe(copy).endswith(self._text) else error
        error.add_note(f"In the other process: {self._traceback}")
        return error
