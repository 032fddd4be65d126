import copy

import pytest

from kedi_actors import CapabilityError, KediRuntime, Profile, ProfileError
from kedi_actors.adapter import Capabilities
from kedi_actors.testing import ScriptedAdapter, ScriptedModel, result
from kedi_adapters import LazyAdapter


class Plain(ScriptedAdapter):
    capabilities = Capabilities(supports_stream_events=False, supports_subagents=False)


async def test_it_builds_its_adapter_once_on_first_use():
    def build():
        built.append(
            ScriptedAdapter(ScriptedModel(lambda r: result(3) if r.output_schema else "Hi"))
        )
        return built[-1]

    built = []
    lazy = LazyAdapter(build)
    copy.copy(lazy)
    assert built == []
    assert await lazy.invoke(prompt="Greet.") == "Hi"
    assert await lazy.produce(prompt="Count.", output_type=int) == 3
    assert (await KediRuntime([Profile("a", adapter=lazy)]).run("a", "Greet.")).output == "Hi"
    assert len(built) == 1


def test_it_reports_its_adapters_capabilities():
    lazy = LazyAdapter(Plain)
    assert (lazy.supports_stream_events, lazy.capabilities) == (False, Plain.capabilities)
    with pytest.raises(CapabilityError, match="delegate"):
        KediRuntime([Profile("a", subagents=["b"]), Profile("b")], adapter=lazy)


def test_what_is_not_a_factory_of_adapters_is_refused():
    with pytest.raises(ProfileError, match="takes a function"):
        LazyAdapter(ScriptedAdapter())
    with pytest.raises(ProfileError, match="gave 'pydantic', not an adapter"):
        KediRuntime([Profile("a")], adapter=LazyAdapter(lambda: "pydantic"))
