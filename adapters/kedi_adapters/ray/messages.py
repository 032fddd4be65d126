"""All that an owner and its worker say to each other.

A user's object travels as bytes inside its message, so that failing to read it fails only its use.
"""

from typing import Any

import attrs

from kedi_actors.bridge.host import Library
from kedi_actors.port import Answer, RunInfo
from kedi_adapters.ray.packing import Failure
from kedi_adapters.ray.tracing import Carrier


@attrs.frozen
class Brief:
    """What a worker starts from."""

    parcel: bytes
    """The inner adapter and the profile's `Setup`."""
    library: Library
    """The application's, which async tools expect."""


# To the worker.


@attrs.frozen
class Begin:
    """An attempt begins. The one before it has `Stopped`."""

    facts: dict[str, Any]
    """The port's properties."""


@attrs.frozen
class Drive:
    trace: Carrier


@attrs.frozen
class Reply:
    number: int
    value: Any


@attrs.frozen
class Run:
    number: int
    tool: str
    arguments: bytes
    info: RunInfo
    trace: Carrier


@attrs.frozen
class Stop:
    """The attempt is fenced."""


@attrs.frozen
class Quit:
    """The task has ended, and its last attempt has `Stopped`."""


# To the owner.


@attrs.frozen
class Ready:
    failure: Failure | None


@attrs.frozen
class Tell:
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@attrs.frozen
class Ask:
    number: int
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@attrs.frozen
class Withdraw:
    """Whoever asked was cancelled."""

    number: int


@attrs.frozen
class Ran:
    number: int
    result: str | Failure


@attrs.frozen
class Answered:
    answer: Answer | Failure


@attrs.frozen
class Stopped:
    """Nothing of the attempt is running any more."""


@attrs.frozen
class Done:
    """The worker can do no more, and is to be killed."""

    why: str
