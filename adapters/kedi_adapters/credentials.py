"""What a harness's shell may not read. Each harness has a scratch home, so it wouldn't know."""

from pathlib import Path

_NAMES = (
    *(".aws", ".azure", ".claude", ".claude.json", ".codex", ".config/gcloud", ".config/gh"),
    *(".docker", ".git-credentials", ".gnupg", ".kube", ".netrc", ".npmrc", ".pypirc", ".ssh"),
)


def hidden_from(cwd: Path) -> list[Path]:
    places = ((Path.home() / name).resolve() for name in _NAMES)
    return [place for place in places if place.exists() and not cwd.is_relative_to(place)]
