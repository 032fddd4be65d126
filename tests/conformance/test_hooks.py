import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import StaticSampler

from tests.conformance.fixtures import Tools


@pytest.mark.needs("tools")
async def test_a_sampler_that_raises_fails_no_request_or_call(scenario, backend, monkeypatch):
    def should_sample(*arguments, **options):
        raise RuntimeError("The sampler is broken.")

    monkeypatch.delenv("OTEL_SDK_DISABLED")
    monkeypatch.setattr(StaticSampler, "should_sample", should_sample)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", TracerProvider(shutdown_on_exit=False))
    script = scenario.profile(
        "reviewer", backend.call("read", path="a.py"), "Fine.", tools=Tools().all, timeout=20
    )
    assert (await scenario.run("reviewer")).output == "Fine."
    assert "text of a.py" in script.requests[1].text
