"""A lead that writes workflows."""

import textwrap

import trio

from kedi_actors.testing import call
from tests.api.profiles import team


def workflow(code):
    return call("run_workflow", code=f"import asyncio\n{textwrap.dedent(code)}")


def dynamic(*children, steps, lead=None, **options):
    """A runtime and its lead's model, which answers once it has played `steps`."""
    lead = {"workflow": "dynamic"} | (lead or {})
    return team(*children, steps=[*steps, "Done."], lead=lead, **options)


async def results_of(*children, steps, **options):
    """The tool results that such a lead gets."""
    runtime, lead = dynamic(*children, steps=steps, **options)
    await runtime.run("lead", "Go.")
    return lead.requests[-1].results


def tasks_of(profile):
    return [request.user_texts[0] for request in profile.model.requests]


def obey(request):
    if request.user_texts[0] == "fail":
        return OSError("Bad key sk-secret in /home/ada/.env\nTraceback (most recent call last):")
    return request.user_texts[0]


def meeting(parties):
    """A step that answers only once that many runs have reached it."""
    arrived, full = [], trio.Event()

    async def meet(request):
        arrived.append(request)
        if len(arrived) == parties:
            full.set()
        await full.wait()
        return request.user_texts[0]

    return meet
