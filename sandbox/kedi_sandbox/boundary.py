"""The boundary, which only JSON text crosses.

Monty's own conversion lets sets and NaN through, and turns a cycle, a function or a forgotten
coroutine into a string. So values are encoded inside the sandbox, under its limits.
"""

import json
from collections.abc import Iterable
from typing import Any

from kedi_sandbox.errors import CallFailed, CodeError

CALL, ENCODE = "_sandbox_call", "sandbox_encode"  # The type check hides underscored stubs.
STUB = f"def {ENCODE}(value: object) -> str: ..."

_HELPERS = f"""
import json as _sandbox_json

def {ENCODE}(value):
    try:
        return _sandbox_json.dumps(value, allow_nan=False, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise TypeError(f"Only JSON values can leave the sandbox. {{error}}")
"""
_FUNCTION = f"""
async def {{name}}(**arguments):
    return _sandbox_json.loads(await {CALL}("{{name}}", {ENCODE}(arguments)))
"""


def prelude(names: Iterable[str]) -> str:
    """What runs before the code. As in CPython, a call does nothing until it is awaited."""
    return _HELPERS + "".join(_FUNCTION.format(name=name) for name in names)


def decode(encoded: object, limit: int, what: str) -> Any:
    """Read what the code sent. It can replace the helpers, so they aren't relied on."""
    try:
        if not isinstance(encoded, str):
            raise TypeError
        if (size := len(encoded.encode())) > limit:
            raise CodeError(f"{what} is {size:,} bytes as JSON. Keep it within {limit:,}.")
        value = json.loads(encoded)
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError, RecursionError):
        raise CodeError(f"{what} is not JSON. Only JSON values can leave the sandbox.") from None
    return value


def encode(value: object, limit: int, name: str) -> str:
    """Write what the host function `name` returned."""
    try:
        encoded = json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError, RecursionError):
        raise CallFailed(f"The result of {name} is not JSON.") from None
    if len(encoded) > limit:
        raise CallFailed(
            f"The result of {name} is {len(encoded):,} bytes as JSON, and the limit is {limit:,}. "
            "Ask for less."
        )
    return encoded.decode()
