"""The state of an application's agent, besides its messages. It's kept with the conversation."""

import json
from contextlib import suppress
from typing import Any

import attrs
from langgraph.channels import BaseChannel, EphemeralValue, UntrackedValue

from kedi_actors.adapter import Turn
from kedi_adapters.langchain.anatomy import Anatomy, refuse

_NOT_KEPT = ("messages", "structured_response")


@attrs.define
class OwnState:
    _turn: Turn
    _channels: dict[str, BaseChannel[Any, Any, Any]]
    """Those that a checkpointer would keep."""
    values: dict[str, Any]

    @classmethod
    def of(cls, turn: Turn, anatomy: Anatomy) -> "OwnState":
        channels = {
            name: channel
            for name, channel in anatomy.graph.builder.channels.items()
            if name not in _NOT_KEPT and not isinstance(channel, EphemeralValue | UntrackedValue)
        }
        saved = turn.run.session or {}
        return cls(
            turn, channels, {name: _copy(name, saved[name]) for name in channels.keys() & saved}
        )

    def keep(self, state: dict[str, Any]) -> None:
        values = {name: _copy(name, state[name]) for name in self._channels.keys() & state}
        if values != self.values:
            self.values = values
            self._turn.save_session(values)

    def apply(self, update: dict[str, Any]) -> None:
        """As the graph will, unless it's stopped before the other calls of the reply have ended."""
        state = self.restored()
        for name in self._channels.keys() & update:
            channel = self._channels[name]
            channel = channel.from_checkpoint(state[name]) if name in state else channel.copy()
            channel.update([update[name]])
            state[name] = channel.get()
        self.keep(state)

    def restored(self) -> dict[str, Any]:
        """A copy, which the graph may change."""
        return {name: _copy(name, value) for name, value in self.values.items()}


def _copy(name: str, value: object) -> Any:
    copied = object()
    with suppress(TypeError, ValueError):
        copied = json.loads(json.dumps(value, allow_nan=False))
    if copied != value:
        refuse(f"the state {name!r}, which isn't JSON", "A redirect would lose it. Put it in deps.")
    return copied
