"""What a harness's shell may not read. Each harness has a scratch home, so it wouldn't know."""

from pathlib import Path

_NAMES = (
    *(".aws", ".azure", ".claude", ".claude.json", ".codex", ".config/gcloud", ".config/gh"),
    *(".docker", ".git-credentials", ".gnupg", ".kube", ".netrc", ".npmrc", ".pypirc", ".ssh"),
)


def usual_places() -> list[Path]:
    return [Path.home() / name for name in _NAMES]
