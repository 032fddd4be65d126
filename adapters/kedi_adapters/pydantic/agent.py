"""The `pydantic` driver: Pydantic AI's `Agent`, stepped node by node on the asyncio side.

The agent builds and sends every request. Its tool step is the runtime's instead, because a result
that is inside the SDK when a run is cancelled can be lost.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import attrs
import pydantic_ai
from pydantic_ai import (
    Agent,
    AgentRun,
    CallToolsNode,
    CancellationToken,
    FunctionToolset,
    ModelRequestNode,
    RunUsage,
    Tool,
    UsageLimits,
)
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.exceptions import RunCancelled
from pydantic_ai.messages import (
    ModelRequest,
)

from kedi_actors.adapter import (
    RESULT_TOOL,
    CallerCancelled,
    ModelAdapter,
    Prompt,
    Request,
    Setup,
    ToolSpec,
    Turn,
    cancel_with,
)
from kedi_adapters.pydantic import own, vetting
from kedi_adapters.pydantic.boundary import Boundary, Tally
from kedi_adapters.pydantic.local import Local
from kedi_adapters.pydantic.messages import to_input, to_messages, to_request
from kedi_adapters.pydantic.models import OpenModel, open_model

# The banner would print into the application's terminal and start an outbound version check.
pydantic_ai.BANNER_ENABLED = False

_COUNTED_BY_THE_RUNTIME = UsageLimits(request_limit=None)


@attrs.frozen
class AgentDriver:
    model: OpenModel
    _tally: Tally
    _token: CancellationToken | None
    _agent_with: Callable[[str, tuple[ToolSpec, ...]], Agent[None, str]]
    _agent: Agent[Any, Any] | None
    """The application's own."""
    _read_only: frozenset[str]
    _processors: list[ProcessHistory[Any]]

    @classmethod
    async def connect(
        cls,
        setup: Setup,
        token: CancellationToken | None,
        usage: RunUsage | None,
        history_processors: Iterable[Callable[..., Any]],
        agent: Agent[Any, Any] | None,
        read_only: frozenset[str],
    ) -> "AgentDriver":
        if isinstance(setup.model, ModelAdapter):
            setup = attrs.evolve(setup, model=Local(setup.model, await setup.model.open(setup)))
        model = await open_model(setup, is_direct=False)
        processors = [ProcessHistory(each) for each in history_processors]

        # A toolset given to each run instead would cost every request four more task groups.
        @functools.lru_cache(maxsize=16)
        def agent_with(instructions: str, tools: tuple[ToolSpec, ...]) -> Agent[None, str]:
            return Agent(
                name=setup.profile,
                instructions=instructions or None,
                model_settings=model.settings,
                tools=[_declared(tool) for tool in tools],
                capabilities=processors,
            )

        tally = Tally(RunUsage() if usage is None else usage)
        return cls(model, tally, token, agent_with, agent, read_only, processors)

    async def run(self, turn: Turn) -> None:
        request = await turn.next_request()  # Before crossing, which saves a trip back.
        drive = functools.partial(self._drive, turn, request)
        try:
            await self.model.side.run(drive, "the Pydantic AI run")
        except RunCancelled:
            raise CallerCancelled("its CancellationToken was cancelled") from None

    async def _drive(self, turn: Turn, request: Request | None) -> None:
        while request:
            request = await (self._run_own if self._agent else self._run_agent)(turn, request)

    def _boundary(self, turn: Turn, request: Request) -> Boundary:
        return Boundary(self.model, self._tally, self._read_only, turn, request)

    async def _run_agent(self, turn: Turn, request: Request) -> Request | None:
        """Returns the next request if that is more than this agent's history can lead on to."""
        boundary = self._boundary(turn, request)
        async with self._agent_with(request.instructions, _host_tools(request)).iter(
            message_history=to_messages(request, self.model.is_claude),
            model=boundary,
            usage_limits=_COUNTED_BY_THE_RUNTIME,
            cancellation_token=self._token,
        ) as run:
            return await self._step(run, turn, boundary, None)

    async def _run_own(self, turn: Turn, request: Request) -> Request | None:
        agent, boundary = self._agent, self._boundary(turn, request)
        assert agent and turn.own
        mine, deps = own.OwnRun(turn.own, self._read_only), turn.own.deps
        messages = to_messages(request, self.model.is_claude)
        # A summary passes through the agent too, since its history processors may redact.
        if not turn.run.is_summary and isinstance(first := messages[0], ModelRequest):
            # The agent adds these by itself only to an empty history.
            prompt = request.inputs[-1].text if request.inputs else None
            system = await agent.system_prompt_parts(
                deps=deps, model=self.model.model, message_history=messages, prompt=prompt
            )
            first.parts = [*system, *first.parts]
        async with agent.iter(
            message_history=messages,
            conversation_id=request.conversation_id,
            model=boundary,
            instructions=request.instructions or None,
            deps=deps,
            model_settings=self.model.settings,
            usage_limits=_COUNTED_BY_THE_RUNTIME,
            cancellation_token=self._token,
            infer_name=False,
            toolsets=[FunctionToolset([_declared(tool) for tool in _host_tools(request)])],
            capabilities=[*self._processors, mine.ending],
        ) as run:
            vetting.check_capability(run.ctx.deps.root_capability)
            if run.ctx.deps.output_validators and not turn.own.is_of_own_type:
                vetting.refuse("output validators for another type of result", "Ask for its own.")
            try:
                following = await self._step(run, turn, boundary, mine)
            finally:
                if not (self._token and self._token.cancelled):  # Then no stop has begun yet.
                    await mine.join()
        mine.publish(run)
        return following

    async def _step(
        self, run: AgentRun[Any, Any], turn: Turn, boundary: Boundary, mine: own.OwnRun | None
    ) -> Request | None:
        cancel_with(run.cancel)
        node: Any = run.next_node
        while True:
            while not isinstance(node, CallToolsNode):
                node = await run.next(node)
            sent, recorded, boundary.response = boundary.due, boundary.response, None
            if mine:
                own.check_unchanged(node.model_response, recorded)
            if turn.is_answer(boundary.reply):
                if mine and not turn.run.is_summary:
                    await mine.validate(run, node)
                return None
            if mine:
                await mine.run_calls(run, boundary.reply.calls, {tool.name for tool in sent.tools})
            else:
                await turn.run_calls(boundary.reply.calls)
            request = await turn.next_request()
            *earlier, prompt = request.messages
            if request.tools != sent.tools or earlier != [*sent.messages, boundary.reply]:
                return request
            assert isinstance(prompt, Prompt)
            boundary.due = request
            if prompt.inputs:
                run.enqueue(to_input(prompt, self.model.is_claude))
            node = ModelRequestNode(to_request(Prompt(prompt.results)))


def _host_tools(request: Request) -> tuple[ToolSpec, ...]:
    return tuple(tool for tool in request.tools if tool.name != RESULT_TOOL)


def _declared(spec: ToolSpec) -> Tool[None]:
    tool = Tool[None].from_schema(_never_called, spec.name, spec.description, spec.parameters)
    tool.strict = False
    return tool


async def _never_called(**arguments: object) -> NoReturn:
    raise AssertionError("The runtime runs the tools, and never the agent.")
