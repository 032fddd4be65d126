"""A turn: all that an adapter sees of the runtime, and the one tool loop.

It holds no state of the run. Each method carries its question to the attempt, from Trio, asyncio or
another process, so whatever an adapter is doing when it's cancelled, nothing is lost with it.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

import attrs

from kedi_actors.bridge.host import Host
from kedi_actors.bridge.service import Serve
from kedi_actors.loop.attempt_view import Backing, Stop
from kedi_actors.loop.retries import ProviderError
from kedi_actors.loop.review import Review
from kedi_actors.loop.step import Draft, is_answer
from kedi_actors.loop.values import AgentTool, Request, Setup, ToolSpec, Worker
from kedi_actors.policy.approval import Risk
from kedi_actors.schemas import Checked
from kedi_actors.transcript import Reply, ToolCall, ToolResult
from kedi_actors.transcript.entries import finish_for

T = TypeVar("T")


class Requests(Protocol):
    """See `RequestStep`."""

    async def prepare(self) -> Draft: ...
    async def begin(self, input_ids: Sequence[str] | None) -> None: ...
    async def finish(self, reply: Reply, *, aside: bool = False) -> Reply: ...
    async def fail(self, kind: str, error: ProviderError | None, forced: bool | None) -> bool: ...
    async def has_input(self) -> bool: ...
    def write(self, delta: str) -> None: ...
    def say(self, message: str) -> None: ...
    def save_session(self, value: Any) -> None: ...


class Calls(Protocol):
    """See `CallRunner`."""

    async def run(
        self, calls: Sequence[ToolCall], own: Mapping[str, AgentTool] = ...
    ) -> list[ToolResult]: ...
    async def check_room(self, calls: Sequence[ToolCall]) -> None: ...
    async def approve(self, call: ToolCall, risk: Risk) -> dict[str, Any] | ToolResult: ...
    def report(self, result: ToolResult, unasked: ToolCall | None = None) -> None: ...
    def use_worker(self, worker: Worker) -> None: ...
    @property
    def deps(self) -> Any: ...


@attrs.frozen
class RunFacts:
    """What an adapter may know of its run."""

    run_id: str
    conversation_id: str
    instructions: str
    tools: tuple[ToolSpec, ...]
    """All that any request of this turn may offer, for an SDK that must be told ahead."""
    output_schema: dict[str, Any] | None
    has_result_tool: bool
    """Whether a structured answer is a call to `RESULT_TOOL`, which is then among `tools`."""
    _cwd: Path | None
    sandbox: str | None
    """The run's level, if it or an ancestor names one."""
    session: Any
    """What `save_session` was last given in this conversation, or None."""
    is_streamed: bool = False
    is_summary: bool = False
    """If so, this turn is one request for a compaction. Add no instructions or tools to it."""

    @property
    def cwd(self) -> Path:
        """Resolved. The backend's own tools may write nowhere else."""
        return self._cwd or Path.cwd()


@attrs.frozen
class OwnAgent:
    """What a turn has besides, if its adapter runs an application's own agent."""

    deps: Any = attrs.field(repr=False)
    _host: Host
    _calls: Calls
    _review: Review

    @property
    def is_of_own_type(self) -> bool:
        """Whether the run was asked for the adapter's `output_type`."""
        return self._review.is_of_own_type

    @property
    def repairs(self) -> int:
        """How many answers have been turned down."""
        return self._review.repairs

    def run_calls(
        self, calls: Sequence[ToolCall], own: Mapping[str, AgentTool]
    ) -> Awaitable[list[ToolResult]]:
        """As `Turn.run_calls`. `own` has those of them that are the agent's, by their ids."""
        return self._host.call(self._calls.run, calls, own)

    def read_answer(self) -> Awaitable[Checked | None]:
        """The answer as a value. On None it doesn't fit, and the adapter need only return."""
        return self._host.call(self._review.read)

    def accept(self, read: Checked, output: object) -> None:
        """Have `output` be the result, in place of what was read."""
        self._host.tell(self._review.accept, read, output)

    def refuse(self, objection: str, repairs: int) -> None:
        """Ask for a repair, or fail the run if it has had that many."""
        self._host.tell(self._review.refuse, objection, repairs)


@attrs.define(eq=False)
class Turn:
    """One call of an adapter, which lasts until the model has answered.

    The coroutines ask for something, and raise once the attempt has been stopped: let what they
    raise pass. The plain methods only tell. They never block, and take effect in the order called.
    """

    run: RunFacts
    setup: Setup
    connection: Any
    """What the adapter's `connect` returned."""
    _host: Host
    _requests: Requests
    _calls: Calls
    _backing: Backing
    own: OwnAgent | None = None

    async def next_request(self) -> Request:
        """Wait for a slot, and return what to send. Asking again takes in newer input."""
        draft = await self._host.call(self._requests.prepare)
        run, setup = self.run, self.setup
        return Request(
            run.run_id,
            run.conversation_id,
            draft.instructions,
            draft.messages,
            draft.inputs,
            draft.tools,
            run.output_schema,
            draft.must_call,
            setup.model,
            setup.settings,
            self.connection,
            partial(self._host.tell, self._requests.write) if run.is_streamed else None,
        )

    async def send(self, request: Request | None, call: Callable[[], Awaitable[Reply]]) -> Reply:
        """Have `call` send the latest `request`, as often as it takes, and return a whole reply.

        Each try is charged, and `request.inputs` count as delivered from the first. Use the calls
        of the reply that this returns, as it may have given them other ids. With None for
        `request`, the SDK is making one of its own, which is charged but not recorded.
        """
        home, step = self._host.call, self._requests
        input_ids = [each.id for each in request.inputs] if request else None
        while True:
            await home(step.begin, input_ids)
            try:
                reply = await call()
                if not isinstance(reply, Reply):
                    raise TypeError(f"the adapter gave a {type(reply).__name__}, not a Reply")
                if finish_for(reply.finish) != reply.finish:
                    raise TypeError(f"{reply.finish!r} is not a Finish. Pass it to finish_for.")
            except Exception as error:
                known = error if isinstance(error, ProviderError) else None
                cause = (known and known.__cause__) or error
                forced = request.must_call if request else None
                if await home(step.fail, type(cause).__name__, known, forced):
                    continue
            else:
                return await home(partial(step.finish, aside=request is None), reply)
            raise cause

    def is_answer(self, reply: Reply) -> bool:
        """Whether the turn may end here. If not, the reply has calls to run."""
        return is_answer(reply, self.run.has_result_tool)

    async def has_input(self) -> bool:
        """Whether input is waiting. An adapter that returns with some is simply called again."""
        return await self._host.call(self._requests.has_input)

    def run_calls(self, calls: Sequence[ToolCall]) -> Awaitable[list[ToolResult]]:
        """Have the runtime approve and run these, and return a result for each, in their order.

        Cancelling this wait doesn't stop them or lose a result.
        """
        return self._host.call(self._calls.run, calls)

    async def check_room(self, calls: Sequence[ToolCall]) -> None:
        """Fail the run unless its limits allow all of these, which will be asked for one by one."""
        await self._host.call(self._calls.check_room, calls)

    async def approve(self, call: ToolCall, risk: Risk) -> dict[str, Any] | ToolResult:
        """Charge and approve a call that the backend runs itself, and `report` it once it has.

        Returns the denial, or the arguments to run it with, which a handler may have edited.
        """
        return await self._host.call(self._calls.approve, call, risk)

    def report(self, result: ToolResult, unasked: ToolCall | None = None) -> None:
        """Record what became of a call that the backend ran, or answered, by itself.

        Give the call as `unasked` if no reply or `approve` has told of it. It isn't charged.
        For one that a stop interrupted, give the status "cut_off" and no text.
        """
        self._host.tell(self._calls.report, result, unasked)

    def say(self, message: str) -> None:
        """Record and announce a whole message of commentary that no reply will hold."""
        self._host.tell(self._requests.say, message)

    def save_session(self, value: Any) -> None:
        """Keep the backend's own token for this conversation, as JSON."""
        self._host.tell(self._requests.save_session, value)

    async def keep(self, serve: Serve[T]) -> T:
        """Get the task's one lasting resource, starting it on Trio if it isn't running.

        It outlives attempts. When the task ends it's cancelled, and joined like any other work.
        """
        offer: T = await self._host.call(lambda: self._backing.keep(serve).offered())
        return offer

    def native_stop(self, stop: Stop) -> AbstractContextManager[None]:
        """On Trio. Within this block, a teardown awaits `stop()` before it cancels the adapter."""
        if not self._host.at_home():
            raise TypeError('A native stop must be registered on Trio. Set library = "trio".')
        return self._backing.native_stop(stop)


def ends_of(turn: Turn) -> tuple[Requests, Calls, Backing]:
    """What `turn` talks to, for serving a turn that is taken in another process. Trio only."""
    return turn._requests, turn._calls, turn._backing


async def tool_loop(turn: Turn, respond: Callable[[Request], Awaitable[Reply]]) -> None:
    while not turn.is_answer(reply := await _ask(turn, respond)):
        await turn.run_calls(reply.calls)


async def _ask(turn: Turn, respond: Callable[[Request], Awaitable[Reply]]) -> Reply:
    request = await turn.next_request()
    return await turn.send(request, partial(respond, request))
