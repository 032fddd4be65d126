"""Running a user's function as a tool."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import attrs
import pydantic_core
import trio

from kedi_actors.actors.journal import Call, current_call
from kedi_actors.bridge.host import Library
from kedi_actors.bridge.threads import run_in_thread
from kedi_actors.bridge.user_code import run_async
from kedi_actors.errors import ProfileError
from kedi_actors.policy.approval import RISKS, Risk
from kedi_actors.port import Entry, ToolSpec
from kedi_actors.tools.approvals import Proposal, approved
from kedi_actors.tools.declaration import declaration_of, is_async_tool, layers
from kedi_actors.tools.signature import Signature

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class HostTool:
    def __init__(self, fn: Callable[..., Any]) -> None:
        if not callable(fn):
            raise ProfileError(f"tools must hold functions, not {fn!r}. Pass the function itself.")
        declared = declaration_of(fn)
        self._risk = declared.risk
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
        self.body = _Body(name, self._signature.call, is_async_tool(fn), declared.library)
        # A partial's own docstring is about partials.
        documented = (layer.__doc__ for layer in layers(fn) if layer.__doc__ != partial.__doc__)
        description = inspect.cleandoc(
            next(filter(None, documented), inspect.getdoc(written) or "")
        )
        self.spec = ToolSpec(name, description, self._signature.schema, self._risk == "read_only")

    async def run(self, call: Call) -> None:
        arguments = await approved(call, self._review)
        if arguments is None:
            return
        task = call.attempt.task
        if task.worker and self.spec.name in task.role.setup.bodies:
            await task.worker.run_tool(self.spec.name, call, arguments)
        else:
            await self.body(call, arguments)

    async def _review(self, written: Mapping[str, Any] | str) -> Proposal:
        arguments = self._signature.parse(written)
        risk: Risk = self._risk(dict(arguments)) if callable(self._risk) else self._risk
        if risk not in RISKS:
            raise ValueError(f"its risk function gave {risk!r}, not one of {RISKS}")
        return Proposal(arguments, risk)


@attrs.frozen
class _Body:
    _name: str
    _fn: Callable[[dict[str, Any]], Any]
    _is_async: bool
    _library: Library | None

    def __call__(self, call: Entry, arguments: dict[str, Any]) -> Awaitable[None]:
        current_call.set(call)
        label = f"tool {self._name!r}"
        if self._is_async:
            return run_async(partial(self._await, call, arguments), label, self._library)
        return run_in_thread(partial(self._call, call, arguments), label)

    # These two run where the tool does, and journal its result before anything else can happen.

    @trio.lowlevel.disable_ki_protection
    async def _await(self, call: Entry, arguments: dict[str, Any]) -> None:
        try:
            call.begin()
            call.succeed(_as_text(await self._fn(arguments)))
        except Exception as error:
            call.crash(error)

    def _call(self, call: Entry, arguments: dict[str, Any]) -> None:
        try:
            call.begin()
            call.succeed(_as_text(self._fn(arguments)))
        except Exception as error:
            call.crash(error)


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError("it returned a coroutine. Define the tool with `async def`, and await that")
    try:
        return pydantic_core.to_json(value, fallback=str).decode()
    except ValueError:  # The tool has had its effect, so it must not be reported as failed.
        return repr(value)
