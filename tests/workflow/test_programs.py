"""The example and the benchmark, and a workflow that a real SDK asks for."""

import re

import pytest

from kedi_actors import KediRuntime, Profile
from tests.model_server import Call
from tests.test_examples import MODEL, ROOT, python


def test_the_example_corrects_its_workflow_and_pays_for_each_audit_once():
    first, second = python(ROOT / "docs/examples/workflow.py").split("Second workflow:")

    assert "IndexError" in first
    assert "tokens never expire; any user can export" in second
    assert second.endswith("Audits paid for: 3\n")


def test_the_benchmark_reports_a_difference_and_a_ratio():
    printed = python(ROOT / "benchmarks/workflow.py", "--rounds", "1")

    assert re.search(r"extra: +-?\d+\.\d ms, \d+\.\dx .*\nloop stopped: +\d", printed)


@pytest.mark.parametrize("adapter", ["pydantic", "direct"])
async def test_a_workflow_runs_through_a_real_sdk(server, adapter):
    code = "(await scout(task='Look.'))['task_summary']"
    lead = server.script("You lead", Call("run_workflow", code=code), "Done.")
    server.script("You scout", "Found.")
    profiles = [
        Profile("lead", instructions="You lead", subagents=["scout"], workflow="dynamic"),
        Profile("scout", instructions="You scout"),
    ]

    await KediRuntime(profiles, adapter=adapter, model=MODEL).run("lead", "Go.")

    assert lead.requests[1].results[0].text == '{"result": "Found."}'
