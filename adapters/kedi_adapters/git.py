"""What a harness needs in order to commit: parts of the repository, and the user's identity."""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL

import trio

from kedi_adapters import toolchains

_COMMANDING = ("hooks", "config", "config.worktree", "commondir", "gitdir")
"""The user's own git runs what these say, or finds through them what to run."""
_SHARED = ("objects", "refs", "reftable", "logs", "lfs")
_NOBODY = {"user.name": "kedi-actors", "user.email": "kedi-actors@localhost"}


def repository(cwd: Path) -> tuple[list[Path], list[Path]]:
    """What git may write and what it may only read, if `cwd` is the top of a working tree.

    A repository further up stays hidden, since its history holds files from outside `cwd`.
    """
    dot_git = cwd / ".git"
    if dot_git.is_symlink():
        return [], []
    if (dot_git / "HEAD").exists():
        return [dot_git], _commanding(dot_git)
    if not dot_git.is_file():
        return [], []
    # A run could have written this pointer, so it counts only if its target points back.
    with suppress(OSError, ValueError, RuntimeError):
        own = (cwd / _line(dot_git).removeprefix("gitdir: ")).resolve()
        if own.is_relative_to(cwd):
            return [], [dot_git]
        if own.parent.name == "worktrees" and (own / _line(own / "gitdir")).resolve() == dot_git:
            main = own.parent.parent
            shared = [path for path in main.iterdir() if path.name in _SHARED]
            return [own, *_plain(shared)], [dot_git, main, *_commanding(own)]
        back = re.search(r"^\s*worktree = (.*)$", _line(own / "config"), re.MULTILINE)
        if back and (own / back[1]).resolve() == cwd:  # A submodule.
            return [own], [dot_git, *_commanding(own)]
    return [], [dot_git]


def _commanding(folder: Path) -> list[Path]:
    """Those of a git folder, and of its worktrees and submodules."""
    if (folder / "objects").is_dir():
        with suppress(OSError):  # Only what exists can be made read-only.
            (folder / "hooks").mkdir()
    found = _plain(folder / name for name in _COMMANDING)
    for group in _plain([folder / "worktrees", folder / "modules"]):
        for inner, below, files in os.walk(group):
            if "HEAD" in files:
                below.clear()
                found += _commanding(Path(inner))
    return found


def _plain(paths: Iterable[Path]) -> list[Path]:
    return [path for path in paths if path.exists() and not path.is_symlink()]


def _line(file: Path) -> str:
    return os.fsdecode(file.read_bytes()).rstrip("\r\n")


async def configure(home: Path, cwd: Path, hidden: Iterable[Path]) -> None:
    """Give a scratch home the user's name, address and ignore list, and no other setting."""
    settings = _NOBODY | await _users_settings(cwd)
    default = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git/ignore")
    ignored = b""
    with suppress(OSError, RuntimeError):
        theirs = await trio.Path(settings.get("core.excludesfile", default)).expanduser()
        ignored = await theirs.read_bytes()
    # `git add -A` fails on a file that it can't read.
    ours = [f"\n/{as_pattern(path.relative_to(cwd))}" for path in hidden if cwd in path.parents]
    name, email = (re.sub(r'["\\]', r"\\\g<0>", settings[key]) for key in _NOBODY)
    folder = trio.Path(home, ".config/git")
    await folder.mkdir(parents=True)
    await (folder / "ignore").write_bytes(ignored + os.fsencode("".join(ours)))
    # A collection in the background would be killed with its command, and leave locks behind.
    config = f'[user]\nname = "{name}"\nemail = "{email}"\n[gc]\nauto = 0\n'
    await (folder / "config").write_bytes(os.fsencode(config + "[maintenance]\nauto = false\n"))


def as_pattern(path: Path) -> str:
    """A path as a line of an ignore file that matches nothing else."""
    return re.sub(r"[][*?\\ ]", r"\\\g<0>", str(path)).replace("\n", "?")


async def _users_settings(cwd: Path) -> dict[str, str]:
    if not (git := shutil.which("git", path=toolchains.SYSTEM_PATH)):
        return {}
    keys = r"^(user\.name|user\.email|core\.excludesfile)$"
    command = [git, "-C", str(cwd), "config", "-z", "--show-scope", "--get-regexp", keys]
    ended = await trio.run_process(
        command, stdin=DEVNULL, stderr=DEVNULL, capture_stdout=True, check=False
    )
    found = re.findall(r"(\w+)\0(.+?)\n([^\0\n]+)\0", os.fsdecode(ended.stdout))
    # The shell's git reads the repository's own, which a run could have pointed at a secret.
    return {key: value for scope, key, value in found if scope not in ("local", "worktree")}
