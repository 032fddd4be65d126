"""The application's Ray, or else a local one that talks to nothing but this machine."""

import logging
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from unittest import mock

import ray
from ray._private import ray_constants
from ray._private.node import Node

_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # On any system, this is what stops Ray from swapping a loopback address for the one that it
    # finds by opening a socket towards a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}

_starting = threading.Lock()


def ensure_started() -> None:
    """Blocks. A Ray that is started here ends with this process."""
    with _starting:
        if not ray.is_initialized():
            started: Future[None] = Future()
            threading.Thread(target=_own, args=[started], name="kedi-ray", daemon=True).start()
            started.result()


def _own(started: Future[None]) -> None:
    try:
        with keeping_to_itself():
            ray.init(
                address="local",
                _node_ip_address="127.0.0.1",
                include_dashboard=False,
                logging_level=logging.ERROR,
            )
    except BaseException as error:
        started.set_exception(error)
    else:
        started.set_result(None)
        # Linux kills Ray's processes when the thread that began them ends.
        threading.Event().wait()


@contextmanager
def keeping_to_itself() -> Iterator[None]:
    """A Ray node that starts within this block looks for no address but the one that it's given."""
    before = {name: os.environ[name] for name in _ENVIRONMENT if name in os.environ}
    os.environ.update(_ENVIRONMENT)
    try:
        with (
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            # Under `uv run`, Ray would copy the working folder and install the project again.
            mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
            # With the dashboard and usage statistics both off, Ray still starts the dashboard's
            # process, which asks three clouds' metadata addresses where it is. No option stops it.
            mock.patch.object(Node, "start_api_server"),
        ):
            yield
    finally:
        for name in _ENVIRONMENT:
            del os.environ[name]
        os.environ.update(before)
