"""Names under which host functions can appear in the code."""

import builtins
import keyword
import unicodedata
from collections.abc import Collection

from kedi_sandbox.boundary import ENCODE

MODULES = (
    *("asyncio", "base64", "binascii", "bisect", "collections", "colorsys", "copy", "csv"),
    *("dataclasses", "decimal", "fnmatch", "functools", "hashlib", "itertools", "json", "keyword"),
    *("math", "posixpath", "re", "stat", "statistics", "tomllib", "typing", "unicodedata"),
)
"""Monty's own modules that only compute."""

_HOLLOW = ("datetime", "os", "pathlib", "random", "sys", "time")
"""These import too, but whatever in them would reach the host raises."""

_RESERVED = frozenset([*keyword.kwlist, *dir(builtins), *MODULES, *_HOLLOW, ENCODE])


def identifiers(names: Collection[str], taken: Collection[str] = ()) -> dict[str, str]:
    """A distinct identifier for each name, which hides no keyword, builtin or module.

    A name that is one already is kept.
    """
    used = {*_RESERVED, *taken}
    chosen = {name: name for name in names if name == _spelled(name) and name not in used}
    used.update(chosen)
    for name in names:
        if name not in chosen:
            identifier = _spelled(name)
            while identifier in used:
                identifier += "_"
            used.add(identifier)
            chosen[name] = identifier
    return {name: chosen[name] for name in names}


def _spelled(name: str) -> str:
    letters = unicodedata.normalize("NFKC", name)  # As Python reads identifiers.
    word = "".join(letter if f"a{letter}".isidentifier() else "_" for letter in letters)
    # A leading underscore is left to the sandbox's own helpers.
    return word if word.isidentifier() and word[0] != "_" else f"call_{word.lstrip('_')}"
