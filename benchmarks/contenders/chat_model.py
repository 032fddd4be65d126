"""LangChain's `GenericFakeChatModel`, shared by every contender that is built on LangChain.

It's made async, or each request would go through a thread. Binding tools costs it nothing, and it
doesn't stream.
"""

from collections.abc import Callable
from functools import partial

from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from benchmarks.probe import Transcript


class _Fake(GenericFakeChatModel):
    reply: Callable

    def bind_tools(self, tools, **options):
        return self

    async def _agenerate(self, messages, stop=None, run_manager=None, **options):
        reply = self.reply(messages)
        if isinstance(reply, str):
            message = AIMessage(reply)
        else:
            calls = [{"id": call.id, "name": call.name, "args": call.arguments} for call in reply]
            message = AIMessage("", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=message)])


def child_model(probe):
    return _model(lambda messages: probe.respond(partial(_read, messages)))


def parent_model(delegation):
    """`delegation` turns a task into the call that hands it to the child."""

    def parent(messages):
        last = messages[-1]
        return last.content if last.type == "tool" else [delegation(last.content)]

    return _model(parent)


def _model(reply):
    return _Fake(messages=iter(()), reply=reply, disable_streaming=True)


def _read(messages):
    return Transcript(
        [str(each.content) for each in messages if each.type == "human"],
        [call["id"] for each in messages if each.type == "ai" for call in each.tool_calls],
        {each.tool_call_id: str(each.content) for each in messages if each.type == "tool"},
    )
