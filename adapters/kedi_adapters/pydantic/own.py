"""One run of an application's own `Agent`: its tools and its validators, at the runtime's word.

Each call goes through the agent's `ToolManager`, so its toolsets and hooks all apply. But the
runtime starts it, as a job of its own, and so a stop covers it as it does a host tool.
"""

import dataclasses
import inspect
import json
from collections.abc import Collection, Sequence
from typing import Any, cast

import anyio
import attrs
from pydantic import ValidationError
from pydantic_ai import AgentRun, ApprovalRequired, CallDeferred, CallToolsNode, ModelRetry
from pydantic_ai._output import run_output_process_hooks, run_output_validate_hooks
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, OutputContext
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.result import FinalResult
from pydantic_ai.tool_manager import ToolManager, ValidatedToolCall
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets.function import FunctionToolsetTool
from pydantic_graph import End

from kedi_actors.adapter import NeedsApproval, OwnAgent, Risk, ToolCall
from kedi_adapters.pydantic.vetting import refuse


@attrs.define(eq=False)
class _Call:
    """See `AgentTool`."""

    _id: str
    _tool: ToolDefinition
    _manager: ToolManager[Any]
    risk: Risk
    _running: set[anyio.Event]
    _validated: ValidatedToolCall[Any] = attrs.field(init=False)

    @property
    def alone(self) -> bool:
        in_turn = self._manager.get_parallel_execution_mode() == "sequential"
        return in_turn or self._tool.sequential or self.risk != "read_only"

    @property
    def parameters(self) -> dict[str, Any]:
        return self._tool.parameters_json_schema

    async def check(self, written: dict[str, Any], risk: Risk) -> dict[str, Any]:
        call = ToolCallPart(self._tool.name, json.dumps(written), self._id)
        try:
            self._validated = await self._manager.validate_tool_call(
                call, approved=risk == "sensitive", wrap_validation_errors=False
            )
        except (ValidationError, ModelRetry, ToolFailed) as error:
            raise self._failed(error, f"Invalid arguments for {call.tool_name}: ") from None
        return self._validated.validated_args or {}

    async def run(self, arguments: dict[str, Any]) -> object:
        manager, name = self._manager, self._tool.name
        waiting = anyio.CancelScope()
        tool = _waited_for(self._validated.tool, waiting)
        call = dataclasses.replace(self._validated, validated_args=arguments, tool=tool)
        self._running.add(ended := anyio.Event())
        try:
            with waiting:
                async with manager.acquire_tool_call_capacity(name):
                    result = await manager.execute_tool_call(call, wrap_validation_errors=False)
        except (ModelRetry, ToolFailed) as error:
            raise self._failed(error) from None
        except ApprovalRequired:
            if call.ctx.tool_call_approved:
                raise
            raise NeedsApproval from None
        except CallDeferred:
            refuse(f"CallDeferred, which {name!r} raised", "Have the tool await its result.")
        finally:
            self._running.remove(ended)
            ended.set()
        manager.succeeded_tools.add(name)
        return result

    def _failed(self, error: Exception, invalid: str = "") -> ModelRetry:
        self._manager.failed_tools.add(self._tool.name)  # For `ctx.retry`.
        return ModelRetry(_reason(error, invalid))


def _waited_for(tool: Any, scope: anyio.CancelScope) -> Any:
    """`tool`, but if it's a `def`, `scope` is shielded from the moment that its thread runs it.

    A thread can't be cancelled. Without the shield, a timeout, an executor or a hook that awaits
    would drop the result of work that was done. The cleanup timeout bounds the wait.
    """
    if inner := getattr(tool, "source_tool", None):  # Toolsets were combined.
        return dataclasses.replace(tool, source_tool=_waited_for(inner, scope))
    if not isinstance(tool, FunctionToolsetTool) or tool.is_async:
        return tool
    schema = cast(Any, tool.call_func).__self__

    def shielded(*args: Any, **options: Any) -> list[object]:
        scope.shield = True
        return [schema.function(*args, **options)]

    async def call(arguments: dict[str, Any], ctx: Any) -> object:
        try:
            [result] = await dataclasses.replace(schema, function=shielded).call(arguments, ctx)
        except BaseException:  # There is no result to save, and a hook mustn't try it again.
            scope.shield = False
            raise
        if inspect.isawaitable(result):  # It was only a wrapper around an `async def`.
            scope.shield = False
            return await result
        return result

    return dataclasses.replace(tool, call_func=call)


def _reason(error: Exception, invalid: str = "") -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:10])
    return invalid + "; ".join(problems)


@dataclasses.dataclass
class Ending(AbstractCapability[Any]):
    """Ends the agent's run with the validated output, so that its `after_run` hooks are called."""

    result: FinalResult[Any] | None = None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def wrap_node_run(self, ctx: Any, *, node: Any, handler: Any) -> Any:
        return End(self.result) if self.result else await handler(node)


@attrs.define(eq=False)
class OwnRun:
    _own: OwnAgent
    _read_only: Collection[str]
    ending: Ending = attrs.Factory(Ending)
    _running: set[anyio.Event] = attrs.Factory(set)
    _read: Any = None

    async def run_calls(
        self, run: AgentRun[Any, Any], calls: Sequence[ToolCall], hosts: Collection[str]
    ) -> None:
        """`hosts` names the runtime's own tools."""
        manager, own = run.ctx.deps.tool_manager, {}
        for call in calls:
            tool = manager.get_tool_def(call.name)
            if tool and tool.kind != "output" and call.name not in hosts:
                risk: Risk = "read_only" if call.name in self._read_only else "mutating"
                risk = "sensitive" if tool.kind == "unapproved" else risk
                own[call.id] = _Call(call.id, tool, manager, risk, self._running)
        await self._own.run_calls(calls, own)
        if run.pending_messages:
            refuse("a tool that calls ctx.enqueue", "Have the tool return that text.")

    async def join(self) -> None:
        """Wait for the calls that a stop has cut off, as they may be using their toolsets."""
        for ended in list(self._running):
            await ended.wait()

    async def validate(self, run: AgentRun[Any, Any], node: CallToolsNode[Any, Any]) -> None:
        deps, own = run.ctx.deps, self._own
        if not own.is_of_own_type or (read := await own.read_answer()) is None:
            return
        assert deps.tool_manager.ctx
        most = deps.max_output_retries
        ctx = dataclasses.replace(deps.tool_manager.ctx, retry=own.repairs, max_retries=most)
        is_text = read.final_result is None and isinstance(read.output, str)
        about = OutputContext("text" if is_text else "tool", type(read.output), None, False)
        shared: dict[str, Any] = {"run_context": ctx, "output_context": about}
        shared["wrap_validation_errors"] = False

        async def parsed(raw: object) -> object:
            return read.output

        async def validated(output: object) -> object:
            for validator in deps.output_validators:
                output = await validator.validate(output, ctx)
            return output

        hooks, output = deps.root_capability, read.output
        try:
            if not is_text:
                output = await run_output_validate_hooks(
                    hooks, output=json.dumps(read.final_result), do_validate=parsed, **shared
                )
            output = await run_output_process_hooks(
                hooks, output=output, do_process=validated, **shared
            )
        except (ValidationError, ModelRetry) as error:
            own.refuse(_reason(error), most)
            return
        self._read, self.ending.result = read, FinalResult(output)
        if not isinstance(await run.next(node), End):
            refuse("a hook that keeps its run from ending", "Raise ModelRetry in a validator.")

    def publish(self, run: AgentRun[Any, Any]) -> None:
        """Once the run has been left, since `after_run` may replace its result."""
        if self._read and run.result:
            self._own.accept(self._read, run.result.output)


def check_unchanged(response: ModelResponse, recorded: ModelResponse | None) -> None:
    """The transcript has what the provider said, and that is what the runtime would act on."""
    if recorded is None or response.parts != recorded.parts:
        refuse("a hook that replaces the model or its response", "Use an output_validator.")
