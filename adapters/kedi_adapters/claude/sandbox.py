"""The sandbox of Claude Code's shell.

On Linux each command runs under bubblewrap, through a script that Claude Code puts before it.
Claude Code's own sandbox won't do there: while a command runs, it fills the cwd with placeholder
files, which the user's git would commit. On macOS it makes none, and is used.
"""

import errno
import os
import platform
import shlex
import shutil
import socket
import struct
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

import trio

from kedi_actors import ProfileError
from kedi_adapters import toolchains
from kedi_adapters.claude.confinement import SHELL
from kedi_adapters.workspace import Workspace

_ISOLATED = ("--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--die-with-parent")
_KERNEL = ("--dev", "/dev", "--proc", "/proc")
_MACHINES = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}
"""For each that Claude Code runs on: the kernel's number for it, and that of the call `socket`."""


async def check(profile: str) -> None:
    if sys.platform != "linux":
        return
    if not (bwrap := _program("bwrap")):
        problem = "isn't installed. On Debian or Ubuntu, run `sudo apt-get install bubblewrap`"
    else:
        trial = [bwrap, *_ISOLATED, "--ro-bind", "/", "/", *_KERNEL, "/bin/sh", "-c", ":"]
        ended = await trio.run_process(trial, stdin=DEVNULL, capture_stderr=True, check=False)
        if not ended.returncode:
            return
        said = ended.stderr.decode(errors="replace").strip()
        problem = f"can't start ({said}). Allow bubblewrap to create user namespaces"
    raise ProfileError(
        f"The sandbox for the shell of profile {profile!r} {problem}. To go without a shell, "
        f"leave {SHELL} out of the setting builtin_tools."
    )


def temporary(workspace: Workspace) -> Path:
    """Claude Code's own temporary folder."""
    return workspace.scratch / "run"


def environment(workspace: Workspace) -> dict[str, str]:
    """Claude Code's own, by which it finds what `prepare` writes."""
    variables = dict.fromkeys(("TMPDIR", "CLAUDE_CODE_TMPDIR"), str(temporary(workspace)))
    if sys.platform == "linux":
        variables["CLAUDE_CODE_SHELL_PREFIX"] = str(workspace.scratch / "confine")
    return variables | {"CLAUDE_ENV_FILE": str(workspace.scratch / "environment")}


def prepare(workspace: Workspace) -> dict[str, Any]:
    """Write the scripts, and return the settings that go with them."""
    variables = shlex.join(f"{name}={value}" for name, value in workspace.environment.items())
    exports = f"unset GIT_DIR\nexport {variables}\n"
    (workspace.scratch / "environment").write_bytes(os.fsencode(exports))
    if sys.platform != "linux":
        return {"sandbox": _own_sandbox(workspace)}
    (rules := workspace.scratch / "seccomp").write_bytes(_no_unix_sockets())
    bwrap = [_program("bwrap"), *_ISOLATED, "--seccomp", "9", *_mounts(workspace)]
    # Without Claude Code's variables, which hold the relay's token.
    command = shlex.join(["env", "-i", *bwrap, _program("bash"), "-c"])
    script = workspace.scratch / "confine"
    script.write_bytes(os.fsencode(f'#!/bin/sh\nexec {command} "$1" 9< {shlex.quote(str(rules))}'))
    script.chmod(0o700)
    return {}


def _program(name: str) -> str:
    return shutil.which(name, path=toolchains.SYSTEM_PATH) or ""


def _mounts(workspace: Workspace) -> Iterator[str]:
    root, mounts = Path("/"), workspace.mounts()
    if root not in mounts:
        for link in filter(Path.is_symlink, root.iterdir()):  # Such as /bin.
            yield from ("--symlink", str(link.readlink()), str(link))
    else:
        yield from ("--bind" if mounts.pop(root) == "write" else "--ro-bind", "/", "/")
    yield from _KERNEL
    closed = [] if workspace.right(root) == "write" else [root]
    for path, right in mounts.items():
        if right != "deny":
            yield from ("--bind-try" if right == "write" else "--ro-bind-try", *[str(path)] * 2)
        elif path.is_dir():
            # Not merely empty, or git would take its files for deleted.
            yield from ("--perms", "0", "--tmpfs", str(path))
            closed.append(path)
        else:
            yield from ("--ro-bind", os.devnull, str(path))
    # Claude Code has each command write here, and must not be led to read through a link.
    yield from ("--tmpfs", str(temporary(workspace)))
    for path in closed:
        yield from ("--remount-ro", str(path))
    yield from ("--chdir", str(workspace.cwd))


def _no_unix_sockets() -> bytes:
    """A seccomp filter. A daemon's socket, such as Docker's, works even on a read-only mount."""
    machine, socket_call = _MACHINES[platform.machine()]
    load, if_equal, if_at_least, answer = 0x20, 0x15, 0x35, 0x06
    program = (  # An operation, how many lines to skip if it holds, how many if not, and a value.
        (load, 0, 0, 4),
        (if_equal, 0, 7, machine),
        (load, 0, 0, 0),
        (if_at_least, 5, 0, 0x40000000),  # The same calls by their x32 numbers.
        (if_equal, 4, 0, 425),  # io_uring_setup, another way to make a socket.
        (if_equal, 0, 2, socket_call),
        (load, 0, 0, 16),  # The first argument.
        (if_equal, 1, 0, socket.AF_UNIX),
        (answer, 0, 0, 0x7FFF0000),  # Allow.
        (answer, 0, 0, 0x00050000 | errno.EPERM),
    )
    return b"".join(struct.pack("HBBI", *line) for line in program)


def _own_sandbox(workspace: Workspace) -> dict[str, Any]:
    """It takes lists of exceptions to reading everything and writing the cwd."""
    readable, writable = workspace.paths("read"), workspace.paths("write")
    personal = [Path.home(), *map(Path, (tempfile.gettempdir(), "/Users", "/Volumes", "/tmp"))]
    hidden = workspace.paths("deny")
    hidden += [path.resolve() for path in personal if workspace.right(path.resolve()) == "deny"]
    fixed = [path for path in readable if not any(path in each.parents for each in writable)]
    lists = {
        "denyRead": hidden,
        "allowRead": [path for path in readable + writable if path != Path("/")],
        "allowWrite": writable,
        "denyWrite": [*fixed, *workspace.paths("deny"), Path("/tmp/claude")],
    }
    return {
        "enabled": True,
        "failIfUnavailable": True,
        "allowUnsandboxedCommands": False,
        "autoAllowBashIfSandboxed": False,
        "network": {"allowedDomains": [], "strictAllowlist": True},
        "filesystem": {name: list(map(str, paths)) for name, paths in lists.items()},
        "credentials": {"envVars": [{"name": "ANTHROPIC_API_KEY", "mode": "deny"}]},
    }
