"""The runtime alone: an adapter that does all that the port asks for, and has no SDK."""

from functools import partial

from benchmarks.contenders.kedi import Kedi
from benchmarks.probe import Call, Transcript
from kedi_actors.adapter import Adapter
from kedi_actors.port import Input, ToolCall, ToolResult


class Instant(Adapter):
    name = "instant"

    async def connect(self, setup, host):
        return partial(_drive, setup.model)


async def _drive(model, port):
    history, open_calls = port.state or ((), ())
    results = await port.results_of([call.id for call in open_calls])
    while True:
        inputs = await port.take_input()
        history = (*history, *open_calls, *results, *inputs)
        await port.admit_request()
        port.save((history, ()))
        port.confirm_delivery([each.id for each in inputs], [each.call_id for each in results])
        reply = model(history)
        port.end_request()
        if isinstance(reply, str):
            return reply
        open_calls = reply
        port.save((history, open_calls))
        results = await port.call_tools([ToolCall(*call) for call in open_calls])


def _read(history):
    return Transcript(
        [each.text for each in history if isinstance(each, Input)],
        [each.id for each in history if isinstance(each, Call)],
        {each.call_id: each.text for each in history if isinstance(each, ToolResult)},
    )


class KediAlone(Kedi):
    def __init__(self, **options):
        super().__init__(Instant(), **options)

    def models(self):
        def child(history):
            return self.probe.respond(partial(_read, history))

        def parent(history):
            last = history[-1]
            return last.text if isinstance(last, ToolResult) else [self.delegation(last.text)]

        return child, parent
