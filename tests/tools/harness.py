"""Running one host tool the way a model would."""

from kedi_actors.testing import call
from tests.api.profiles import agent, scripted


async def offered(fn):
    """The spec that a model is shown."""
    profile = agent("a", "Done.", tools=[fn])
    await scripted(profile).run("a", "Go.")
    [spec] = profile.model.requests[0].tools.values()
    return spec


async def called(fn, arguments=None, approval="allow"):
    """The result that a model gets back."""

    def use(request):
        return call(*request.tools, **arguments or {})

    profile = agent("a", use, "Done.", tools=[fn], approval=approval)
    await scripted(profile).run("a", "Go.")
    return profile.model.requests[1].results[0]
