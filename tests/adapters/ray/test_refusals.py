"""What is refused before Ray is started."""

import re
import threading

import pytest

from kedi_actors import (
    CapabilityError,
    KediRuntime,
    Profile,
    ProfileError,
    SubagentUsageLimits,
    tool,
)
from kedi_actors.testing import ScriptedAdapter, ScriptedModel
from kedi_adapters import A2AAdapter, ACPAdapter, LazyAdapter, RayAdapter
from tests.adapters.ray.tools import on_ray
from tests.programs import run_program


@pytest.fixture(autouse=True)
def no_ray(monkeypatch):
    monkeypatch.setattr("ray.init", lambda **options: pytest.fail("Ray was started."))


def locking_tool():
    lock = threading.Lock()

    @tool
    def count() -> bool:
        return lock.locked()

    return count


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tools": [locking_tool()]}, "the tool 'count' can't be pickled"),
        ({"model": ScriptedModel("Hi.")}, "its model can't be pickled"),
        ({"settings": {"lock": threading.Lock()}}, "one of its settings can't be pickled"),
        ({"adapter": on_ray(num_cpu=1)}, "refuses the actor options.*num_cpu"),
        ({"adapter": on_ray(num_cpus=-1)}, "refuses the actor options.*num_cpus"),
    ],
)
async def test_what_cannot_reach_a_worker_spends_no_start(options, cause):
    profiles = [
        Profile("owner", subagents=["remote", "local"], max_agents=1),
        Profile("remote", **{"adapter": on_ray()} | options),
        Profile("local"),
    ]
    runtime = KediRuntime(profiles, adapter=ScriptedAdapter(ScriptedModel("Here.")))
    async with runtime.subagents(parent="owner") as agents:
        with pytest.raises(ProfileError, match=cause):
            await agents.start("remote", "Go.")
        assert (await (await agents.start("local", "Go.")).wait()).output == "Here."


@pytest.mark.parametrize("adapter", ["pydantic", ScriptedAdapter, on_ray()])
def test_it_takes_an_adapter_that_is_not_already_remote(adapter):
    with pytest.raises(ProfileError, match="takes the adapter to run"):
        RayAdapter(adapter)


@pytest.mark.parametrize("option", [{"lifetime": "detached"}, {"max_restarts": 1}])
def test_a_worker_may_not_outlive_its_task_or_start_over(option):
    with pytest.raises(ProfileError, match=f"{min(option)} can't be set"):
        on_ray(**option)


def test_it_takes_no_agent_that_would_outlive_a_killed_worker():
    with pytest.raises(ProfileError, match="killing a worker wouldn't stop it"):
        RayAdapter(A2AAdapter("http://127.0.0.1:1"))


def test_without_ray_the_error_names_the_extra():
    ended = run_program("""
        import sys, trio
        sys.modules["ray"] = None
        from kedi_adapters import PydanticAdapter, RayAdapter

        trio.run(RayAdapter(PydanticAdapter("offline")).invoke, "Go.")
    """)

    assert re.search(r"ProfileError: .*pip install '\.\[ray\]'", ended.stderr)


def test_it_takes_a_model_only_if_its_adapter_does():
    adapter = RayAdapter(ACPAdapter("agent"))

    with pytest.raises(CapabilityError, match="choose a model"):
        KediRuntime([Profile("agent", adapter=adapter, model="offline")])


async def test_a_limit_that_its_adapter_cannot_enforce_is_refused():
    limits = SubagentUsageLimits(total_tokens_limit=100)
    profile = Profile("agent", adapter=RayAdapter(ACPAdapter("agent")), limits=limits)

    with pytest.raises(CapabilityError, match="a token limit, which the ray:acp adapter can't"):
        await KediRuntime([profile]).run("agent", "Go.")


def test_it_can_do_only_what_its_adapter_can():
    adapter = RayAdapter(LazyAdapter(lambda: ACPAdapter("agent")))

    with pytest.raises(CapabilityError, match="host tools, which the ray:acp adapter can't"):
        KediRuntime([Profile("agent", adapter=adapter, tools=[locking_tool()])])
