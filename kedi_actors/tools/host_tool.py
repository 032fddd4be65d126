"""Running a user's function as a tool."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from kedi_actors.errors import ProfileError
from kedi_actors.loop.values import ToolSpec
from kedi_actors.policy.approval import RISKS, Risk
from kedi_actors.tools.approvals import Proposal, approved
from kedi_actors.tools.body import Body
from kedi_actors.tools.call import Call
from kedi_actors.tools.declaration import declaration_of, is_async_tool, layers
from kedi_actors.tools.signature import Signature

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class HostTool:
    def __init__(self, fn: Callable[..., Any], *, is_own: bool = True) -> None:
        """`is_own` is False for the runtime's tools that read skills, which take no turn."""
        self._is_own = is_own
        if not callable(fn):
            raise ProfileError(f"tools must hold functions, not {fn!r}. Pass the function itself.")
        declared = declaration_of(fn)
        self._risk, self._parallel = declared.risk, declared.parallel
        named = next((layer for layer in layers(fn) if hasattr(layer, "__name__")), layers(fn)[-1])
        name = getattr(named, "__name__", type(named).__name__)
        if not NAME.fullmatch(name):
            raise ProfileError(
                f"{name!r} can't name a tool. Define it with `def`, under a name of up to 64 "
                "ASCII letters, digits and '_'."
            )
        written = next((layer for layer in layers(fn) if hasattr(layer, "__code__")), named)
        if inspect.isgeneratorfunction(written) or inspect.isasyncgenfunction(written):
            raise ProfileError(f"Tool {name!r} is a generator. Have it return its result.")
        self._signature = Signature(name, fn)
        self.body = Body(name, self._signature.call, is_async_tool(fn), declared.library)
        # A partial's own docstring is about partials.
        documented = (layer.__doc__ for layer in layers(fn) if layer.__doc__ != partial.__doc__)
        description = inspect.cleandoc(
            next(filter(None, documented), inspect.getdoc(written) or "")
        )
        self.spec = ToolSpec(name, description, self._signature.schema, self._risk == "read_only")

    async def run(self, call: Call) -> None:
        if not self._is_own:
            call.place.leave()
        elif self._parallel or self.spec.read_only:  # No approval can change that.
            call.place.settle(alone=False)
        arguments = await approved(call, self._review)
        if arguments is None:
            return
        if call.context.worker and self._is_own:
            await call.context.worker(self.spec.name, call, arguments)
        else:
            await self.body(call, arguments)

    async def _review(self, written: Mapping[str, Any] | str) -> Proposal:
        written, arguments = self._signature.read(written)
        risk: Risk = self._risk(dict(arguments)) if callable(self._risk) else self._risk
        if risk not in RISKS:
            raise ValueError(f"its risk function gave {risk!r}, not one of {RISKS}")
        return Proposal(arguments, risk, written)
