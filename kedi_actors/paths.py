"""Paths as the file system has them now."""

import os
from pathlib import Path


def real_path(path: Path) -> Path:
    """Absolute, with no link or `..` left in it. Unlike `Path.resolve`, a loop doesn't raise."""
    return Path(os.path.realpath(path))
