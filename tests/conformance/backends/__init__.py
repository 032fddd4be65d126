"""An adapter joins the suite with a module here that lists its `BACKENDS`."""

import importlib
import pkgutil

BACKENDS = [
    backend
    for module in pkgutil.iter_modules(__path__)
    for backend in importlib.import_module(f"{__name__}.{module.name}").BACKENDS
]
