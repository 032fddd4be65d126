"""The request step. Every request of every adapter passes through it, in this order:

1. `prepare` waits for a slot, and renders the transcript with the input that is waiting.
2. `begin` charges the request, and confirms that input as delivered. Then the adapter sends it.
3. `finish` records the reply and judges it, or `fail` decides whether to try again.

A try that would have to carry something else, such as input that came during a pause, isn't a
retry. The step then raises `StartOver` through the adapter, which is called again from the start.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import attrs
import trio

from kedi_actors import text
from kedi_actors.errors import BudgetExceeded
from kedi_actors.loop import retries
from kedi_actors.loop.attempt_view import AttemptView
from kedi_actors.loop.context import RunContext
from kedi_actors.loop.meter import Meter
from kedi_actors.loop.retries import ProviderError
from kedi_actors.loop.values import ToolSpec
from kedi_actors.policy.budgets import estimate_tokens
from kedi_actors.schemas import Checked, Mismatch
from kedi_actors.transcript import (
    RESULT_TOOL,
    Input,
    Message,
    Notice,
    Prompt,
    Reply,
    Text,
    Tokens,
    ToolCall,
    ToolResult,
)
from kedi_actors.transcript.compaction import size
from kedi_actors.transcript.rendering import RESULT_BYTES, with_input_apart

REPAIRS = 2
MALFORMED_CALLS = 2
OVERFLOWS = 3
FULL = 0.8
"""The share of a context window at which it's compacted. The reply needs the rest."""
RESULT_RECEIVED = "Received. If anything else follows, take it into account and answer again."

_WRAP_UP = (
    "This is your last request for this task. Start no more work: give your answer now, from what "
    "you have, and say what you didn't get to."
)
_MALFORMED = "Your tool call was malformed, so nothing ran. Make it again, with valid JSON."
_CUT_SHORT = {
    "length": "it reached the output limit. Raise max_tokens in the profile's settings",
    "context_exceeded": "it filled the model's context window. Give it a smaller task",
    "content_filter": "the provider's content filter stopped it. Reword the task",
    "refusal": "the model refused to go on. Reword the task",
    "malformed_call": "the model keeps making malformed tool calls. Simplify its tools",
}


class StartOver(Exception):
    """Passes through an adapter, which is then called again. Don't catch it."""


class Draft(NamedTuple):
    """The part of a `Request` that only the runtime knows."""

    instructions: str
    messages: tuple[Message, ...]
    inputs: tuple[Input | Notice, ...]
    tools: tuple[ToolSpec, ...]
    must_call: bool


def is_answer(reply: Reply, has_result_tool: bool) -> bool:
    return all(has_result_tool and call.name == RESULT_TOOL for call in reply.calls)


@attrs.define(eq=False)
class RequestStep:
    _run: RunContext
    _attempt: AttemptView
    _meter: Meter
    answer: Reply | None = None
    """The last reply, for as long as it stands as the model's answer."""
    verdict: Checked | Mismatch | None = None
    """What an application's own agent made of that answer."""
    repairs: int = 0
    most_repairs: int = REPAIRS
    starting_over: bool = False
    needs_room: bool = False
    """It started over so that the conversation can be compacted."""
    _overflows: int = 0
    _messages: tuple[Message, ...] = ()
    _failures: int = 0
    _malformed: int = 0

    async def prepare(self) -> Draft:
        self._check()
        self.pass_over_answer()
        if self._meter.needs_slot:  # First, so that input which comes meanwhile isn't missed.
            await self._meter.take_slot()
        self._check_for_last_request()
        run, waiting = self._run, self._waiting()
        offer, conversation = run.current_offer(), run.conversation
        if run.window and conversation.has_grown and self.estimated_tokens() > FULL * run.window:
            self.needs_room = True
            self._start_over()
        takes_them = run.connection.capabilities.supports_attachments
        messages = run.renderer.render(
            conversation.entries,
            waiting,
            run.connection.format,
            offer.digest,
            conversation.attachments_from if takes_them else None,
        )
        self._messages = (
            with_input_apart(messages) if run.connection.needs_input_apart else messages
        )
        return Draft(
            offer.instructions,
            self._messages,
            (*conversation.not_carried(), *waiting),
            offer.tools,
            offer.has_result_tool and run.connection.may_force_calls,
        )

    async def begin(self, input_ids: Sequence[str] | None) -> None:
        """`input_ids` is None for a request that isn't part of the conversation."""
        self._check()
        run, meter = self._run, self._meter
        if meter.in_flight:  # The adapter gave up on that one.
            meter.abandon_request()
        if meter.needs_slot:
            await meter.take_slot()
        if keeper := run.conversation.keeper:
            await keeper.permit(meter.begin_request)  # A process that is leaving charges none.
            self._attempt.fence.check()
        else:
            meter.begin_request()
        if run.stream:
            run.stream.abandon_message()
        if input_ids is not None:
            carried = [each for each in self._waiting() if each.id in input_ids]
            run.conversation.carry(carried)
            if run.wrap_up_notice and run.wrap_up_notice in carried:
                run.wrapped_up = True
            self._attempt.mailbox.confirm(input_ids)

    async def finish(self, reply: Reply, *, aside: bool = False) -> Reply:
        """Returns the reply as it was recorded, if it's whole."""
        run, self._failures = self._run, 0
        if not (aside or self._attempt.fence.cause):
            reply = self._record(reply)
            self._end_streamed(reply)
        self._meter.end_request(reply.tokens)
        self._attempt.fence.check()
        if reply.finish == "context_exceeded" and not aside:
            self._make_room()
        if reply.finish == "malformed_call":
            self._ask_for_call_again()
        if problem := _CUT_SHORT.get(reply.finish):
            quoted = text.json_line(text.shorten(reply.text, 1024))
            reason = f" It said: {quoted}" if reply.finish == "refusal" and reply.text else ""
            raise RuntimeError(f"the answer is incomplete, because {problem}.{reason}")
        if aside:
            return reply
        self._malformed, self._overflows, self._messages = 0, 0, ()
        if (keeper := run.conversation.keeper) and self._has_backends_calls(reply):
            await keeper.permit()  # A backend may run those without asking.
            self._attempt.fence.check()
        if reply.finish == "stop" and is_answer(reply, run.current_offer().has_result_tool):
            self.answer = reply
        final = self.answer and reply.final_text
        for message in reply.texts:
            if message is not final:
                self._comment(message.text)
        if reply.finish == "paused":
            self._start_over()
        return reply

    async def fail(self, kind: str, error: ProviderError | None, forced: bool | None) -> bool:
        """Returns whether to send the same request again, once that is due.

        `forced` is the request's `must_call`, or None if it isn't part of the conversation.
        """
        if self._attempt.fence.cause:  # The error may only show that it was cut off.
            return False
        self._meter.end_request(error.tokens if error else Tokens(), kind)
        if error is None:
            return False
        if forced and error.refuses_forced_calls:
            self._run.connection.may_force_calls = False
            self._start_over()
        if forced is not None and "tool_use_failed" in error.message:  # Groq's 400.
            self._ask_for_call_again()
        if forced is not None and error.is_overflow:
            self._make_room()
        elif forced is not None and error.may_refuse_attachments:
            self._leave_attachments_out(error)
        misordered = forced is not None and error.refuses_order_of_roles
        if misordered and with_input_apart(self._messages) != self._messages:
            self._run.connection.needs_input_apart = True
            self._start_over()
        self._failures += 1
        if (seconds := retries.pause(error, self._failures)) is None:
            self._failures = 0
            return False
        self._check_room()
        if self._run.stream:
            self._run.stream.abandon_message()
        await trio.sleep(seconds)
        if self._meter.needs_slot:
            await self._meter.take_slot()
        self._check_for_last_request()
        if forced is not None and self._waiting():
            self._start_over()
        return True

    async def has_input(self) -> bool:
        self._check()
        return bool(self._attempt.mailbox)

    def write(self, delta: str) -> None:
        if self._run.stream and self._meter.in_flight and not self._attempt.fence.cause:
            self._run.stream.write(delta, self._attempt.revision)

    def overhead(self) -> int:
        """The characters of the next request that no compaction can shrink."""
        return self._run.current_offer().characters + size(self._waiting(), RESULT_BYTES)

    def estimated_tokens(self) -> int:
        run = self._run
        waiting = estimate_tokens(size(self._waiting(), RESULT_BYTES))
        return run.conversation.estimated_tokens(run.current_offer().characters) + waiting

    def say(self, message: str) -> None:
        if message.strip() and not self._attempt.fence.cause:
            said = Text(message, commentary=True)
            self._run.conversation.add(Reply([said]))
            self._comment(said.text)

    def save_session(self, value: Any) -> None:
        if not self._attempt.closed:
            self._run.conversation.set_session(self._run.connection.format, value)

    def pass_over_answer(self) -> None:
        """The conversation goes on, so the answer was only commentary."""
        if self.answer and (final := self.answer.final_text) and not self._run.output:
            self._comment(final.text)
        self.respond_to_answer()

    def respond_to_answer(self, objection: str | None = None) -> None:
        answer, self.answer = self.answer, None
        conversation, calls = self._run.conversation, answer.calls if answer else []
        for call in calls:
            status: Any = "failed" if objection else "completed"
            conversation.add(ToolResult(call.id, objection or RESULT_RECEIVED, status, call.name))
        if objection and not calls:
            conversation.add(Notice(objection))

    def _record(self, reply: Reply) -> Reply:
        run, parts = self._run, reply.parts
        if reply.finish != "stop":  # Its calls may be half written.
            parts = tuple(part for part in parts if not isinstance(part, ToolCall))
        # Signed reasoning can't be mended. Without a context, it's never sent back.
        data = [part.data for part in parts if part.data]
        context = run.current_offer().digest if not data or text.can_encode(data) else ""
        origin = run.connection.format, context
        return run.conversation.add_reply(Reply(parts, reply.tokens, reply.finish, *origin))

    def _has_backends_calls(self, reply: Reply) -> bool:
        ours = {tool.name for tool in self._run.current_offer().tools}
        return any(call.name not in ours for call in reply.calls)

    def _end_streamed(self, reply: Reply) -> None:
        if stream := self._run.stream:
            if reply.finish not in ("stop", "paused"):
                stream.abandon_message()
            elif not stream.is_in_a_message:  # Its adapter doesn't stream.
                stream.write(reply.text, self._attempt.revision)
            stream.end_message()

    def _make_room(self) -> None:
        """The provider says that the context is full. Returns only if nothing can be done."""
        run = self._run
        has_past = run.began_at or any(isinstance(message, Reply) for message in self._messages)
        last = self._messages[-1] if self._messages else None
        if isinstance(last, Prompt) and last.attachments and (self._overflows or not has_past):
            run.conversation.attachments_from = len(run.conversation.entries)  # They don't fit.
        elif run.connection.compacts and has_past and self._overflows < OVERFLOWS:
            run.conversation.window = min(tokens := self.estimated_tokens(), run.window or tokens)
            self._overflows, self.needs_room = self._overflows + 1, True
            self._start_over()

    def _leave_attachments_out(self, error: ProviderError) -> None:
        """Else one that the provider refuses would fail every later request too."""
        prompts = [message for message in self._messages if isinstance(message, Prompt)]
        if any(p.attachments or any(r.attachments for r in p.results) for p in prompts):
            self._run.conversation.attachments_from = len(self._run.conversation.entries)
            if prompts[-1].attachments:
                said = text.json_line(text.shorten(error.message, 1024))
                raise RuntimeError(
                    f"its model didn't take an attachment. The provider said: {said}"
                )
            self._start_over()

    def _ask_for_call_again(self) -> None:
        """Returns only if the model has had all of its chances."""
        if self._malformed < MALFORMED_CALLS:
            self._malformed += 1
            self._run.conversation.add(Notice(_MALFORMED))
            self._start_over()

    def _check_for_last_request(self) -> None:
        run = self._run
        if not run.wrap_up_notice and (
            run.wrap_up_asked or (run.has_tools and run.account.is_at_last_request())
        ):
            run.wrap_up_notice = Notice(_WRAP_UP)

    def _waiting(self) -> Sequence[Input | Notice]:
        letters, notice = self._attempt.mailbox.waiting(), self._run.wrap_up_notice
        return [*letters, notice] if notice and not self._run.wrapped_up else letters

    def _comment(self, message: str) -> None:
        if self._run.connection.capabilities.supports_stream_events:
            self._run.hooks.message("commentary", message, self._attempt.revision)

    def _check(self) -> None:
        self._attempt.fence.check()
        if self.starting_over:  # The SDK has swallowed it.
            raise StartOver

    def _check_room(self) -> None:
        """There is no point in a pause that no request can follow."""
        try:
            self._run.account.check_request()
        except BudgetExceeded as error:
            raise self._meter.refuse(error) from None

    def _start_over(self) -> NoReturn:
        self.starting_over = True
        raise StartOver
