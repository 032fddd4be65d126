"""Run a command where Ray may be started: with loopback as its only network.

    uv run --all-extras tests/adapters/ray/namespace.py python benchmarks/ray_workers.py

It also gets its own process ids and a scratch home, so nothing that it starts is left behind.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

MARK = "PYTEST_RAY_NAMESPACE"  # The tests scrub every variable that isn't pytest's.
UNSHARE = ["unshare", "-rn", "--pid", "--fork", "--kill-child", "--mount-proc"]
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def is_inside():
    # Some kernels give every namespace a few tunnel devices, which are down and have no address.
    addressed = {
        name
        for name, addresses in psutil.net_if_addrs().items()
        if any(each.family in (socket.AF_INET, socket.AF_INET6) for each in addresses)
    }
    return MARK in os.environ and addressed == {"lo"}


def require():
    if not is_inside():
        raise RuntimeError("Ray may start only in the namespace. Run test_in_a_namespace.py.")


def unrouted():
    """How often anything in this namespace has tried to reach an address outside it."""
    names, values = Path("/proc/net/snmp").read_text().splitlines()[:2]
    return int(values.split()[names.split().index("OutNoRoutes")])


def _enter(command):
    # Not pytest's tmp_path, which is too long for the sockets that Ray puts there.
    with tempfile.TemporaryDirectory(prefix="ray") as scratch:
        env = os.environ | {MARK: scratch, "HOME": scratch, "RAY_TMPDIR": scratch}
        return subprocess.run([*UNSHARE, sys.executable, __file__, *command], env=env).returncode


def _be_init(command):
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    require()
    child = os.posix_spawnp(command[0], command, os.environ)
    while (ended := os.wait())[0] != child:  # Orphans become this process's to reap.
        pass
    if unrouted():
        return f"Something tried {unrouted()} times to reach an address that isn't loopback."
    return os.waitstatus_to_exitcode(ended[1])


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.exit((_be_init if os.getpid() == 1 and MARK in os.environ else _enter)(sys.argv[1:]))
