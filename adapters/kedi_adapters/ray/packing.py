"""Pickling with Ray's cloudpickle, which can also send closures and what `__main__` defines."""

import inspect
import io
import pkgutil
import sys
from typing import Any

import ray.cloudpickle

cloudpickle: Any = ray.cloudpickle  # It has no annotations.


def pack(value: object) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


class _Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        # `@tool` takes its function's name, so that function would be copied with all the globals
        # that it uses. Like any other function of a module, it should be imported instead.
        if inspect.ismethoddescriptor(obj):
            module, name = getattr(obj, "__module__", ""), getattr(obj, "__qualname__", "")
            copied = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
            importable = not any(f"{module}.".startswith(f"{each}.") for each in copied)
            if importable and getattr(sys.modules.get(module), name, None) is obj:
                return pkgutil.resolve_name, (f"{module}:{name}",)
        return super().reducer_override(obj)
