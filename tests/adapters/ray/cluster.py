"""The one cluster that all tests in the namespace share: a head, and a node named `far`."""

import atexit
import functools
import os

from tests.adapters.ray import namespace


@functools.cache
def shared():
    namespace.require()
    os.environ.update(
        RAY_TMPDIR=os.environ[namespace.MARK],
        RAY_ENABLE_AUTO_CONNECT="0",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # No search for this machine's outside address.
        RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
        RAY_worker_niceness="0",  # Or the tests that run beside these would starve the workers.
    )
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    # Ray's own failure detection, at a pace that suits a test.
    quick = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}
    add_node(cluster, "near", no_monitor=True, _system_config=quick)
    add_node(cluster, "far")
    ray.init(address=cluster.address, _node_ip_address="127.0.0.1", logging_level="error")
    atexit.register(cluster.shutdown)
    atexit.register(ray.shutdown)
    return cluster


def add_node(cluster, name, **options):
    from kedi_adapters.ray.cluster import keeping_to_itself

    namespace.require()
    with keeping_to_itself():
        return cluster.add_node(
            node_ip_address="127.0.0.1",
            include_dashboard=False,
            num_cpus=2,
            resources={name: 100},
            **options,
        )
