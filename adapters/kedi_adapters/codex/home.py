"""The scratch home that the bundled Codex runs in, so that it finds nothing of the user's."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import attrs
import codex_cli_bin  # type: ignore[import-untyped]

from kedi_adapters import toolchains
from kedi_adapters.workspace import LOCALE, inherited

PACKAGE: Path = codex_cli_bin.bundled_package_dir()

_FEATURES_OFF = (
    # These contact hosts other than the provider.
    *("api_key_model_discovery", "apps", "image_generation", "plugins", "remote_plugin"),
    *("skill_mcp_dependency_install", "tool_suggest"),
    # These act without asking the runtime. A terminal would take commands that nobody approved.
    *("goals", "shell_snapshot", "sleep_tool", "unified_exec_tty", "view_image"),
    "unbounded_connection_retries",
    "instant_interrupt",  # It makes a steer abort the request in flight.
)
_SETTINGS = (
    *(f"features.{name}=false" for name in _FEATURES_OFF),
    *(f'otel.{kind}="none"' for kind in ("exporter", "metrics_exporter", "trace_exporter")),
    "agents.enabled=false",
    "allow_login_shell=false",
    "analytics.enabled=false",
    "check_for_update_on_startup=false",
    "feedback.enabled=false",
    "project_doc_max_bytes=0",
    "project_root_markers=[]",
    'shell_environment_policy.inherit="core"',
    "skills.bundled.enabled=false",
    "skills.include_instructions=false",
    "tools.experimental_request_user_input.enabled=false",
    'web_search="disabled"',
)


@attrs.frozen
class Home:
    path: Path

    @classmethod
    @contextmanager
    def scratch(cls) -> Iterator["Home"]:
        with tempfile.TemporaryDirectory(prefix="kedi-codex-") as folder:
            self = cls(Path(folder).resolve())
            for name in ("codex", "codex-tmp"):
                (self.path / name).mkdir()
            yield self

    @property
    def env(self) -> dict[str, str]:
        return inherited(LOCALE) | {
            "PATH": toolchains.SYSTEM_PATH,
            "HOME": str(self.path),
            "CODEX_HOME": str(self.path / "codex"),
            # Codex won't set up its sandbox helper in a home that is below its TMPDIR.
            "TMPDIR": str(self.path / "codex-tmp"),
            "NO_COLOR": "1",
        }


def command(*arguments: str) -> list[str]:
    settings = (word for setting in _SETTINGS for word in ("-c", setting))
    return [str(codex_cli_bin.bundled_codex_path()), *settings, *arguments]
