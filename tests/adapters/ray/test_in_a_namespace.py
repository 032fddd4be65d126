import re
import subprocess
import sys

import pytest

from tests.adapters.ray import cluster, namespace
from tests.programs import ROOT

RAYS_LOG = re.compile(r"\(raylet\)|^\s*(\[state-dump|\[\d{4}-|$)")


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has network namespaces.")
@pytest.mark.timeout(540)
def test_all_that_needs_ray_passes_with_loopback_as_its_only_network():
    inside = ["tests/adapters/ray/inside", "tests/conformance", "-k", "inside or on-ray-"]
    # It stops at the first failure, whose cause would otherwise be lost among its consequences.
    brief = ["-x", "--tb=short", "--show-capture=no"]
    tests = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *brief, *inside]

    ended = subprocess.run(
        [sys.executable, namespace.__file__, *tests], cwd=ROOT, capture_output=True, text=True
    )

    if ended.returncode:
        printed = (ended.stderr + ended.stdout).splitlines()
        lines = [line[:400] for line in printed if not RAYS_LOG.search(line)]
        pytest.fail("\n".join(lines[-80:]), pytrace=False)
    for ran in ("inside/test_losses.py", "conformance/test_input.py"):
        assert ran in ended.stdout


def test_the_cluster_refuses_to_start_anywhere_else(monkeypatch):
    monkeypatch.delenv(namespace.MARK, raising=False)

    with pytest.raises(RuntimeError, match="only in the namespace"):
        cluster.shared.__wrapped__()
