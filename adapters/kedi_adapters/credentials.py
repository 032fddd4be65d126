"""Where credentials are kept. Each harness has a scratch home, so it wouldn't know."""

# Unlike `Path`, `os.path` doesn't raise on a folder that we may not enter.
# ruff: noqa: PTH110

import os
from collections.abc import Iterable
from pathlib import Path

_IN_ANY_FOLDER = (
    *(".aws/credentials", ".git-credentials", ".gnupg", ".netrc", ".pgpass", ".pypirc", ".ssh"),
)
_IN_HOME = (
    *(".aws", ".azure", ".cache/huggingface/token", ".cargo/credentials", ".claude", ".codex"),
    *(".cargo/credentials.toml", ".claude.json", ".config/gcloud", ".config/gh", ".docker"),
    *(".config/git/credentials", ".config/rclone", ".gem/credentials", ".kube", ".my.cnf"),
    *(".gradle/gradle.properties", ".local/share/keyrings", ".local/share/uv/credentials"),
    *(".m2/settings.xml", ".npmrc", ".password-store", ".terraform.d", ".vault-token"),
)
_IN_SYSTEM = ("/etc/gshadow", "/etc/gshadow-", "/etc/shadow", "/etc/shadow-", "/etc/ssl/private")
_VARIABLES = (
    *("AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "CLAUDE_CONFIG_DIR"),
    *("CODEX_HOME", "DOCKER_CONFIG", "GH_CONFIG_DIR", "GNUPGHOME", "KUBECONFIG", "NETRC"),
    *("GOOGLE_APPLICATION_CREDENTIALS", "PGPASSFILE"),
)


def known(folders: Iterable[Path]) -> set[Path]:
    """Those of the user and the system, and those at the top of `folders`. Each is resolved."""
    home = Path.home()
    named = (path for name in _VARIABLES for path in os.environ.get(name, "").split(os.pathsep))
    places: tuple[Path | str, ...] = (
        *(folder / name for folder in (home, *folders) for name in _IN_ANY_FOLDER),
        *(home / name for name in _IN_HOME),
        *_IN_SYSTEM,
        *Path("/etc/ssh").glob("*_key"),
        *map(os.path.expanduser, named),
    )
    return {Path(place).resolve() for place in places if os.path.exists(place)}


def possible(home: Path) -> set[Path]:
    """Where programs keep their settings in a home folder. No list could name every token."""
    places = (*home.glob(".*"), home / "Library", home / "snap")
    found = {place.resolve() for place in places if os.path.exists(place)}
    return {place for place in found if home in place.parents}
