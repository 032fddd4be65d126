"""Declaring a host tool, and what a tool can learn about the call that it is in."""

import functools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, Self, TypeAlias, TypeVar, overload

import attrs

from kedi_actors.bridge.host import Library
from kedi_actors.bridge.user_code import is_async
from kedi_actors.errors import KediError, ProfileError
from kedi_actors.loop.values import RunInfo
from kedi_actors.policy.approval import RISKS, Risk
from kedi_actors.tools.call import current_call
from kedi_actors.tools.foreign import is_foreign

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F")

Classifier: TypeAlias = Callable[[dict[str, Any]], Risk]


@attrs.frozen
class Declaration:
    risk: Risk | Classifier = "mutating"
    library: Library | None = None
    parallel: bool = False


class Declared(Generic[P, R]):
    """A function with its declaration. Calling it calls the function."""

    def __init__(self, fn: Callable[P, R], declaration: Declaration):
        functools.update_wrapper(self, fn, updated=())
        # An attribute, so that `functools.wraps` carries it to any decorator further out.
        self._kedi_declaration = declaration
        self._fn = fn

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._fn(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        bind = getattr(self._fn, "__get__", None)
        return type(self)(bind(instance, owner), self._kedi_declaration) if bind else self


def layers(fn: Callable[..., Any]) -> list[Any]:
    """`fn`, then what it wraps or is a partial of, down to the function that was written."""
    found: list[Any] = [fn]
    while True:
        outer = found[-1]
        inner = getattr(outer, "__wrapped__", None)
        inner = outer.func if isinstance(outer, functools.partial) else inner
        if inner is None or inner in found:
            return found
        found.append(inner)


def declaration_of(fn: Callable[..., Any]) -> Declaration:
    """The outermost declaration. A function that has none is mutating."""
    declared = (getattr(layer, "_kedi_declaration", None) for layer in layers(fn))
    return next((each for each in declared if isinstance(each, Declaration)), Declaration())


def is_async_tool(fn: Callable[..., Any]) -> bool:
    return any(is_async(layer) for layer in layers(fn))


@overload
def tool(
    fn: F, *, risk: Risk | Classifier = ..., library: Library | None = ..., parallel: bool = ...
) -> F: ...
@overload
def tool(
    fn: None = None,
    *,
    risk: Risk | Classifier = ...,
    library: Library | None = ...,
    parallel: bool = ...,
) -> Callable[[F], F]: ...
def tool(
    fn: Any = None,
    *,
    risk: Risk | Classifier = "mutating",
    library: Library | None = None,
    parallel: bool = False,
) -> Any:
    """Declare a host tool. The model sees its name, docstring and parameters.

    `risk` is what approval policies go by. As a function, it gets a dict of the call's arguments.
    An `async def` runs on the application's async library unless `library` names the other one,
    and a plain `def` runs in a thread. A call that isn't `read_only` runs alone, in the order that
    the model wrote, unless `parallel` says that it's safe beside other calls.
    """
    if not callable(risk) and risk not in RISKS:
        raise ProfileError(f"risk must be one of {RISKS} or a function, not {risk!r}.")
    if is_async(risk):
        raise ProfileError("A risk function must not wait. Define it with `def`, not `async def`.")
    if library not in (None, "trio", "asyncio"):
        raise ProfileError(f'library must be "trio" or "asyncio", not {library!r}.')
    if not isinstance(parallel, bool):
        raise ProfileError(f"parallel must be True or False, not {parallel!r}.")
    if fn is None:
        return functools.partial(tool, risk=risk, library=library, parallel=parallel)
    if not (callable(fn) or is_foreign(fn)):
        raise ProfileError(f"tool() takes a function, not {fn!r}. Write @tool(risk=...) above one.")
    if library and not (is_async_tool(fn) or is_foreign(fn)):
        raise ProfileError(f"{fn!r} runs in a thread, so it takes no library. Make it `async def`.")
    return Declared(fn, Declaration(risk, library, parallel))


def current_run() -> RunInfo:
    """Inside a host tool, say which run, revision and call it is serving."""
    call = current_call.get(None)
    if call is None:
        raise KediError("current_run() works only inside a host tool that the runtime is running.")
    return call.info()
