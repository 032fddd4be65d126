"""The runtime alone: an adapter with no SDK."""

from functools import partial

from benchmarks.contenders.kedi import Kedi
from benchmarks.probe import Transcript
from kedi_actors.adapter import ModelAdapter, Prompt, Reply, ToolCall


class Instant(ModelAdapter):
    name = "instant"
    library = "trio"

    async def respond(self, request):
        reply = request.model(request.messages)
        return Reply(reply if isinstance(reply, str) else [ToolCall(*call) for call in reply])


def _read(messages):
    prompts = [each for each in messages if isinstance(each, Prompt)]
    return Transcript(
        [text for prompt in prompts for text in prompt.texts],
        [call.id for each in messages if isinstance(each, Reply) for call in each.calls],
        {result.call_id: result.text for prompt in prompts for result in prompt.results},
    )


class KediAlone(Kedi):
    def __init__(self, **options):
        super().__init__(Instant(), **options)

    def models(self):
        def child(messages):
            return self.probe.respond(partial(_read, messages))

        def parent(messages):
            last = messages[-1]
            return last.results[0].text if last.results else [self.delegation(last.text)]

        return child, parent
