"""The `pydantic` driver: Pydantic AI's `Agent`, stepped node by node on the asyncio side.

The agent builds and sends every request. Its tool step is the runtime's instead, because a result
that is inside the SDK when a run is cancelled can be lost.
"""

import copy
import dataclasses
import functools
import itertools
import weakref
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, NoReturn, Self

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
from pydantic_ai.exceptions import RunCancelled, UserError
from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    ToolAvailabilityDeltaPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from kedi_actors.adapter import (
    RESULT_TOOL,
    CallerCancelled,
    ModelAdapter,
    Prompt,
    Reply,
    Request,
    Setup,
    ToolResult,
    ToolSpec,
    Turn,
    cancel_with,
)
from kedi_adapters.pydantic import own, sending, vetting
from kedi_adapters.pydantic.local import Local, asking
from kedi_adapters.pydantic.messages import to_input, to_messages, to_reply, to_request, to_response
from kedi_adapters.pydantic.models import OpenModel, open_model

# The banner would print into the application's terminal and start an outbound version check.
pydantic_ai.BANNER_ENABLED = False

_COUNTED_BY_THE_RUNTIME = UsageLimits(request_limit=None)


@attrs.frozen
class AgentDriver:
    model: OpenModel
    usage: RunUsage
    _token: CancellationToken | None
    _agent_with: Callable[[str, tuple[ToolSpec, ...]], Agent[None, str]]
    _agent: Agent[Any, Any] | None
    """The application's own."""
    read_only: frozenset[str]
    _processors: list[ProcessHistory[Any]]
    _counted: weakref.WeakValueDictionary[int, ToolResult] = attrs.Factory(
        weakref.WeakValueDictionary
    )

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
        model = await open_model(setup, prefer_trio=False)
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

        usage = RunUsage() if usage is None else usage
        return cls(model, usage, token, agent_with, agent, read_only, processors)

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

    async def _run_agent(self, turn: Turn, request: Request) -> Request | None:
        """Returns the next request if that is more than this agent's history can lead on to."""
        boundary = _Boundary(self, turn, request)
        async with self._agent_with(request.instructions, _host_tools(request)).iter(
            message_history=to_messages(request, self.model.is_claude),
            model=boundary,
            usage_limits=_COUNTED_BY_THE_RUNTIME,
            cancellation_token=self._token,
        ) as run:
            return await self._step(run, turn, boundary, None)

    async def _run_own(self, turn: Turn, request: Request) -> Request | None:
        agent, boundary = self._agent, _Boundary(self, turn, request)
        assert agent and turn.own
        mine, deps = own.OwnRun(turn.own, self.read_only), turn.own.deps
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
        self, run: AgentRun[Any, Any], turn: Turn, boundary: "_Boundary", mine: own.OwnRun | None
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

    def count(self, results: Iterable[ToolResult]) -> None:
        """A request leaves. A retry or a redirect carries the same results again."""
        new = {id(each): each for each in results if id(each) not in self._counted}
        self._counted.update(new)
        self.usage.requests += 1
        self.usage.tool_calls += len(new)


def _host_tools(request: Request) -> tuple[ToolSpec, ...]:
    return tuple(tool for tool in request.tools if tool.name != RESULT_TOOL)


def _declared(spec: ToolSpec) -> Tool[None]:
    tool = Tool[None].from_schema(_never_called, spec.name, spec.description, spec.parameters)
    tool.strict = False
    return tool


async def _never_called(**arguments: object) -> NoReturn:
    raise AssertionError("The runtime runs the tools, and never the agent.")


class _Boundary(WrapperModel):
    """The request boundary: after every hook and history processor, just before the provider."""

    reply: Reply
    response: ModelResponse | None = None
    """That reply as the agent was given it, until the driver has taken it up."""
    _processed: Sequence[ModelMessage] = ()
    """As the history processors left them. Some models then give the calls other ids."""

    def __init__(self, driver: AgentDriver, turn: Turn, due: Request) -> None:
        super().__init__(driver.model.model)
        self._driver, self._turn, self.due = driver, turn, due

    async def __aenter__(self) -> Self:
        return self  # The model is kept open for the life of the loop.

    async def __aexit__(self, *exception: object) -> None:
        pass

    def prepare_messages(
        self,
        messages: list[ModelMessage],
        model_request_parameters: ModelRequestParameters | None = None,
    ) -> list[ModelMessage]:
        # No earlier hook will do: the agent adds its notices after all of them.
        self._processed = [_without_tool_notices(message) for message in messages]
        return super().prepare_messages(self._processed, model_request_parameters)

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        driver, request, last = self._driver, self.due, self.due.messages[-1]
        results = last.results if isinstance(last, Prompt) else ()
        results = tuple(each for each in results if each.tool_name != RESULT_TOOL)
        inputs = [] if self._turn.run.is_summary else [each.shown for each in request.inputs]
        if not _ends_with(self._processed, results, inputs):
            raise UserError(
                "A history processor dropped input or a tool result before the model had seen it. "
                "Have it keep the requests that follow the last response."
            )
        offer = model_request_parameters
        if self._turn.own:
            if self.response:
                vetting.refuse("a hook that repeats a request", "Use an output_validator.")
            offer = _own_offer(offer, request, self._turn.run.is_summary)
        parameters = sending.completed(offer, request, driver.model)
        response = ModelResponse([])

        def ask(messages: list[ModelMessage]) -> Awaitable[ModelResponse]:
            if request.on_text and driver.model.can_stream:
                stream = self.wrapped.request_stream(messages, model_settings, parameters)
                return sending.streamed(stream, request.on_text)
            return self.wrapped.request(messages, model_settings, parameters)

        async def send() -> Reply:
            nonlocal response
            driver.count(results)
            response = await sending.send(driver.model, ask, messages)
            driver.usage.incr(response.usage)
            return to_reply(response)

        if self._turn.own:
            asking.set(_as_offered(request, offer, messages, driver.read_only))
        else:
            asking.set(request)
        self.reply = await self._turn.send(request, send)
        self.response = to_response(self.reply)
        # Copies, so that it shows if a hook changes one.
        return dataclasses.replace(response, parts=[*map(copy.copy, self.response.parts)])


def _own_offer(
    offer: ModelRequestParameters, request: Request, is_summary: bool
) -> ModelRequestParameters:
    """Without the agent's way of asking for its output, since the runtime has one."""
    if is_summary:
        return ModelRequestParameters(instruction_parts=[InstructionPart(request.instructions)])
    vetting.check_offer(offer.function_tools, offer.native_tools)
    return dataclasses.replace(
        offer,
        output_mode="text",
        output_object=None,
        output_tools=[],
        prompted_output_template=None,
        allow_text_output=True,
    )


def _as_offered(
    request: Request,
    offer: ModelRequestParameters,
    messages: list[ModelMessage],
    read_only: frozenset[str],
) -> Request:
    """For a stand-in, with the instructions and tools that the agent has added."""
    known = {tool.name for tool in request.tools}
    added = [
        ToolSpec(
            tool.name, tool.description or "", tool.parameters_json_schema, tool.name in read_only
        )
        for tool in offer.function_tools
        if tool.name not in known
    ]
    system = [part for part in messages[0].parts if isinstance(part, SystemPromptPart)]
    told = "\n\n".join(part.content for part in (*system, *(offer.instruction_parts or ())))
    return attrs.evolve(request, tools=(*added, *request.tools), instructions=told)


def _ends_with(
    messages: Sequence[ModelMessage], results: Iterable[ToolResult], inputs: Iterable[str]
) -> bool:
    tail = itertools.takewhile(lambda m: isinstance(m, ModelRequest), reversed(messages))
    parts = [part for message in tail for part in message.parts]
    contents = [part.content for part in parts if isinstance(part, UserPromptPart)]
    texts = [str(x) for each in contents for x in ([each] if isinstance(each, str) else each)]
    answered = {part.tool_call_id for part in parts if isinstance(part, ToolReturnPart)}
    return all(result.call_id in answered for result in results) and all(
        any(said in text for text in texts) for said in inputs if said.strip()
    )


def _without_tool_notices(message: ModelMessage) -> ModelMessage:
    """`Agent` records the removal of any tool that was called and isn't one of its own.

    Of the result tool or an invented one that is untrue. It also reaches the model as a system
    message in mid-conversation, which many chat templates refuse.
    """
    if isinstance(message, ModelRequest):
        parts = [part for part in message.parts if not isinstance(part, ToolAvailabilityDeltaPart)]
        if len(parts) < len(message.parts):
            return dataclasses.replace(message, parts=parts)
    return message
