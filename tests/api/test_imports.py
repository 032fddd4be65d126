import subprocess
import sys

import kedi_actors

SDKS = {"pydantic_ai", "openai", "anthropic", "httpx", "trio_asyncio"}


def loaded_by(code):
    listing = subprocess.check_output(
        [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"], text=True
    )
    return set(listing.split())


def test_importing_the_package_loads_no_sdk_and_no_validator():
    assert not loaded_by("import kedi_actors") & (SDKS | {"pydantic", "jsonschema"})


def test_building_a_runtime_and_running_a_scripted_profile_loads_no_sdk():
    code = """
import trio
from kedi_actors import KediRuntime, Profile
from kedi_actors.testing import ScriptedAdapter, ScriptedModel
scripted = Profile("a", adapter=ScriptedAdapter(ScriptedModel("Hi.")))
runtime = KediRuntime([scripted, Profile("unused", model="openai:some-model")])
trio.run(runtime.run, "a", "Go.")
"""
    assert not loaded_by(code) & SDKS


def test_every_exported_name_has_a_docstring():
    assert all(getattr(kedi_actors, name).__doc__ for name in kedi_actors.__all__)
