"""The system and the toolchains: what a shell has to read to run the user's programs."""

# Unlike `Path`, `os.path` doesn't raise on a folder that we may not enter.
# ruff: noqa: PTH110, PTH112

import os
from collections.abc import Iterator
from pathlib import Path

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/nix/store")
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin"
"""`PATH` for what runs unconfined. The user's own may name a folder that some run can write."""
_IN_HOME = (
    *(".asdf", ".cargo/registry", ".local/pipx", ".local/share/mise", ".local/share/pipx"),
    *(".local/share/uv/python", ".local/share/uv/tools", ".nvm", ".pyenv", ".rbenv", ".rustup"),
    *(".sdkman", ".volta", "go/pkg/mod"),
)
_BESIDE_BIN = ("include", "lib", "lib64", "libexec", "pyvenv.cfg", "share")


def in_home() -> dict[str, Path]:
    """Those of version managers, which look for themselves below `HOME`."""
    return {name: Path.home() / name for name in _IN_HOME if os.path.isdir(Path.home() / name)}


def find(cwd: Path) -> set[Path]:
    """Those, the ones on `PATH`, and the project's `.venv`. Each is resolved."""
    found = {path.resolve() for path in in_home().values()}
    for entry in (*map(Path, filter(os.path.isabs, os.get_exec_path())), cwd / ".venv/bin"):
        folder = Path(os.path.realpath(entry))
        # A run can replace an entry in its cwd with a link, to have a later run read the target.
        if folder.name == entry.name or not entry.is_relative_to(cwd):
            found.update(_installation(folder))
        base = Path(os.path.realpath(entry / "python")).parent  # Of a virtual environment.
        if base.name == "bin":
            found.update(_installation(base))
    home = Path.home().resolve()
    return {path for path in found if not (cwd.is_relative_to(path) or home.is_relative_to(path))}


def _installation(programs: Path) -> Iterator[Path]:
    """Not the whole folder around `programs`, which may be somebody's project or home."""
    if not os.path.isdir(programs):
        return
    yield programs
    prefix, home = programs.parent, Path.home().resolve()
    if programs.name == "bin" and prefix != home:
        for name in _BESIDE_BIN:
            part = Path(os.path.realpath(prefix / name))
            if os.path.exists(part) and prefix in part.parents and part != home / ".local/share":
                yield part
