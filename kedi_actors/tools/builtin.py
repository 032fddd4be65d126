"""The runtime's own tools: plain coroutines that take the call first and need no approval."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

import attrs

from kedi_actors import text
from kedi_actors.errors import KediError
from kedi_actors.loop.values import ToolSpec
from kedi_actors.redaction import redact
from kedi_actors.tools.call import Call
from kedi_actors.tools.signature import BadArguments, Signature


@attrs.frozen
class Builtin:
    spec: ToolSpec
    _signature: Signature
    _fn: Callable[..., Awaitable[object]]
    _takes_a_turn: bool = False

    async def run(self, call: Call) -> None:
        call.if_lost = "goes on"  # All that it does is committed along with its result.
        if not self._takes_a_turn:
            call.place.leave()
        try:
            arguments = self._signature.parse(call.request.arguments_json)
            if keeper := call.context.conversation.keeper:
                await keeper.confirm_hold()
            call.begin()
            result = await self._fn(call, **arguments)
        except BadArguments as error:
            call.fail(str(error))
        except KediError as error:
            if not call.context.fence.cause:
                call.fail(redact(f"{type(error).__name__}: {error}"))
        else:
            call.succeed(result if isinstance(result, str) else text.json_line(result))

    def amended(self, more: str = "", **parameters: dict[str, Any] | None) -> "Builtin":
        """A copy with a longer description, and with parameters narrowed or (by None) hidden."""
        properties = {
            name: schema | (parameters.get(name) or {})
            for name, schema in self.spec.parameters["properties"].items()
            if parameters.get(name, {}) is not None
        }
        schema = self.spec.parameters | {"properties": properties}
        spec = attrs.evolve(self.spec, description=self.spec.description + more, parameters=schema)
        return attrs.evolve(self, spec=spec)


@functools.cache
def builtin(fn: Callable[..., Awaitable[object]]) -> Builtin:
    signature = Signature(fn.__name__, fn, skip=1)
    properties = {name: _brief(each) for name, each in signature.schema["properties"].items()}
    schema = signature.schema | {"properties": properties}
    del schema["additionalProperties"]
    return Builtin(ToolSpec(fn.__name__, inspect.getdoc(fn) or "", schema), signature, fn)


def _brief(parameter: dict[str, Any]) -> dict[str, Any]:
    """Every request pays for these, so only the usual type is shown. The signature checks all."""
    usual = parameter.get("anyOf", [{}])[0] | parameter
    return {key: each for key, each in usual.items() if key not in ("anyOf", "default", "minimum")}
