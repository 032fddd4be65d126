"""One call to a tool of an application's agent, with the agent's middleware around it."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import anyio
import attrs
import pydantic
from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.types import Command

from kedi_actors.adapter import Risk


@attrs.define(eq=False)
class OwnCall:
    """An `AgentTool`."""

    risk: Risk
    _tool: BaseTool
    _request: ToolCallRequest
    _execute: Callable[[ToolCallRequest], Awaitable[Any]]
    outcome: ToolMessage | Command[Any] | None = None
    """As the graph would have had it."""
    _written: dict[str, Any] = attrs.Factory(dict)

    @property
    def alone(self) -> bool:
        return self.risk != "read_only"

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(convert_to_openai_function(self._tool)["parameters"])

    async def check(self, written: dict[str, Any], risk: Risk) -> dict[str, Any]:
        self._written, schema = written, self._tool.tool_call_schema
        if not (isinstance(schema, type) and issubclass(schema, pydantic.BaseModel)):
            return written
        try:
            checked = schema.model_validate(written)
        except pydantic.ValidationError as error:
            problems = "; ".join(
                f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()
            )
            raise ToolException(f"Invalid arguments for {self._tool.name}: {problems}") from None
        return written | {name: value for name, value in checked if name in written}

    async def run(self, arguments: dict[str, Any]) -> object:
        """With what was last checked, as it was written, since LangChain validates it again."""
        request, tool = self._request, self._tool.model_copy()
        var_child_runnable_config.set(request.runtime.config)  # This task isn't the graph's.
        call: Any = {**request.tool_call, "args": self._written}
        with anyio.CancelScope() as scope:
            vars(tool)["ainvoke"] = partial(self._invoke, scope)
            outcome = await self._execute(request.override(tool=tool, tool_call=call))
        self.outcome = outcome
        message = result_of(outcome)
        if message.status == "error":
            raise ToolException(message.text)
        return message

    async def _invoke(self, scope: anyio.CancelScope, *args: Any) -> object:
        """Middleware may call this again, and from another task, so `scope` is around it all."""
        scope.shield = False
        await anyio.lowlevel.checkpoint()
        is_done = False
        try:
            if _is_sync(self._tool):
                scope.shield = True  # A thread can't be cancelled, and its result must not be lost.
                alone = anyio.CapacityLimiter(1)  # Budgets bound the threads, so none has to queue.
                work = partial(self._tool.invoke, *args)
                result = await anyio.to_thread.run_sync(work, limiter=alone)
            else:
                result = await self._tool.ainvoke(*args)
            is_done = getattr(result, "status", None) != "error"
            return result
        finally:
            scope.shield = is_done  # Nor may a stop lose it on its way back through the middleware.


def _is_sync(tool: BaseTool) -> bool:
    return not getattr(tool, "coroutine", type(tool)._arun is not BaseTool._arun)


def result_of(outcome: ToolMessage | Command[Any]) -> ToolMessage:
    if isinstance(outcome, ToolMessage):
        return outcome
    said = update_of(outcome).get("messages", ())
    return next((each for each in said if isinstance(each, ToolMessage)), None) or ToolMessage(
        "", tool_call_id=""
    )


def update_of(outcome: object) -> dict[str, Any]:
    update = outcome.update if isinstance(outcome, Command) else None
    return update if isinstance(update, dict) else {}
