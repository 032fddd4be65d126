"""What the tests of the language share."""

import pytest

from kedi_actors import ProgramError, compile_program
from kedi_actors.testing import ScriptedAdapter, ScriptedModel

TEAM = """\
> profile: scout:
    > system: scout
> profile: chief:
    > system: chief
    > subagent: scout
> use: chief
"""


def compiled(source, model=None, **options):
    return compile_program(source, adapter=ScriptedAdapter(), model=model, **options)


def by_profile(**steps):
    """A model that tells profiles apart by their instructions."""

    async def play(request):
        step = steps[request.instructions]
        return await step(request) if callable(step) else step

    return ScriptedModel(play)


def refusal(source, **options):
    with pytest.raises(ProgramError) as raised:
        compiled(source, **options)
    return str(raised.value)
