"""This entry exists only in the namespace that tests/adapters/ray runs the suite in."""

from contextlib import contextmanager

from kedi_adapters import PydanticAdapter
from tests.adapters.ray import cluster, namespace
from tests.conformance.backend import CHAT, Backend


class OnRay(Backend):
    @contextmanager
    def open(self, server, folder):
        cluster.shared()
        from tests.adapters.ray.lending import LendingAdapter

        yield LendingAdapter(self.adapter(self.model), server.env)


BACKENDS = [OnRay("on-ray-pydantic-chat", PydanticAdapter, CHAT)] if namespace.is_inside() else []
