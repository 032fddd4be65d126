"""Running a user's function as a tool."""

import inspect
import json
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from kedi_actors.bridge.host import Library
from kedi_actors.errors import ProfileError
from kedi_actors.loop.values import ToolSpec
from kedi_actors.policy.approval import RISKS, Risk
from kedi_actors.schemas import Mismatch
from kedi_actors.schemas.arguments import ArgumentRules
from kedi_actors.tools import foreign
from kedi_actors.tools.approvals import Proposal, approved
from kedi_actors.tools.body import Body
from kedi_actors.tools.call import Call
from kedi_actors.tools.declaration import declaration_of, is_async_tool, layers
from kedi_actors.tools.signature import BadArguments, Signature

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class HostTool:
    def __init__(self, fn: Any, *, is_own: bool = True) -> None:
        """`is_own` is False for the runtime's tools that read skills, which take no turn."""
        self._is_own = is_own
        declared = declaration_of(fn)
        self._risk, self._parallel, self._sequential = declared.risk, declared.parallel, False
        if foreign.is_foreign(inner := layers(fn)[-1]):
            self._adopt(foreign.read(inner), declared.library or "asyncio")
        else:
            self._declare(fn, declared.library)

    def _declare(self, fn: Callable[..., Any], library: Library | None) -> None:
        if not callable(fn):
            raise ProfileError(f"tools must hold functions, not {fn!r}. Pass the function itself.")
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
        signature = Signature(name, fn)
        self._signature: Signature | ArgumentRules = signature
        self.body = Body(name, signature.call, is_async_tool(fn), library)
        # A partial's own docstring is about partials.
        documented = (layer.__doc__ for layer in layers(fn) if layer.__doc__ != partial.__doc__)
        description = inspect.cleandoc(
            next(filter(None, documented), inspect.getdoc(written) or "")
        )
        self.spec = ToolSpec(name, description, signature.schema, self._risk == "read_only")

    def _adopt(self, tool: foreign.ForeignTool, library: Library) -> None:
        if not NAME.fullmatch(tool.name):
            raise ProfileError(
                f"{tool.name!r} can't name a tool. Use up to 64 ASCII letters, digits, '_' and '-'."
            )
        try:
            self._signature = ArgumentRules(json.loads(json.dumps(tool.schema), parse_constant=str))
        except (ProfileError, TypeError) as error:
            raise ProfileError(f"Tool {tool.name!r} can't be offered: {error}") from None
        self._risk = "sensitive" if tool.needs_approval else self._risk
        self._sequential = tool.sequential
        self.body = Body(tool.name, tool.call, tool.is_async, library)
        self.spec = ToolSpec(tool.name, tool.description, tool.schema, self._risk == "read_only")

    async def run(self, call: Call) -> None:
        if not self._is_own:
            call.place.leave()
        elif self._sequential:
            call.place.settle(alone=True)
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
        if isinstance(self._signature, Signature):
            written, arguments = self._signature.read(written)
        else:
            try:
                written = arguments = await self._signature.check(written)
            except Mismatch as error:
                raise BadArguments(f"Invalid arguments for {self.spec.name}: {error}") from None
        risk: Risk = self._risk(dict(arguments)) if callable(self._risk) else self._risk
        if risk not in RISKS:
            raise ValueError(f"its risk function gave {risk!r}, not one of {RISKS}")
        return Proposal(arguments, risk, written)
