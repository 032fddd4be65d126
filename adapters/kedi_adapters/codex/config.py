"""From a profile and a run to the parameters of a Codex thread."""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from kedi_actors import text
from kedi_actors.errors import ProfileError
from kedi_actors.port import Port, Setup
from kedi_adapters.codex import hook, sandbox
from kedi_adapters.codex.home import Home

# Any other key of Codex's configuration might lift the ceiling.
SETTINGS = (
    "model_auto_compact_token_limit",
    "model_context_window",
    "model_reasoning_effort",
    "model_reasoning_summary",
    "model_verbosity",
    "service_tier",
)
_OWN_TOOLS = {"Bash", "apply_patch", "exec", "exec_command", "wait", "write_stdin"}
_NEVER_SECONDS = 365 * 24 * 3600
"""For Codex's timeouts on waiting for us. The task's deadline is the only one."""


@attrs.frozen
class Config:
    model: str | None
    instructions: str
    settings: Mapping[str, Any]

    @classmethod
    def of(cls, setup: Setup) -> "Config":
        if unknown := sorted(setup.settings.keys() - SETTINGS):
            raise ProfileError(
                f"Profile {setup.profile!r} has the setting {unknown[0]!r}, which the codex "
                f"adapter doesn't take. It takes {', '.join(SETTINGS)}."
            )
        return cls(_model_name(setup), setup.instructions, setup.settings)

    def thread(self, port: Port) -> "Thread":
        if taken := sorted(_OWN_TOOLS.intersection(tool.name for tool in port.tools)):
            raise ProfileError(f"Codex has a tool of its own named {taken[0]!r}. Rename yours.")
        instructions = self.instructions
        # Not `outputSchema`, which makes the provider refuse all but a subset of JSON Schema.
        if schema := port.output_schema:
            instructions += (
                "\n\nYour final message must be one JSON object, with no other text, that matches "
                f"this JSON Schema: {text.json_line(schema)}"
            )
        tools = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "inputSchema": tool.parameters,
            }
            for tool in port.tools
        ]
        return Thread(self, instructions.strip(), tools, port.cwd, port.sandbox)


@attrs.frozen
class Thread:
    _config: Config
    _instructions: str
    _tools: list[dict[str, Any]]
    cwd: Path
    _level: str | None

    def parameters(self, home: Home, relay_port: int) -> dict[str, Any]:
        provider = {
            "name": "kedi",
            "base_url": f"http://127.0.0.1:{relay_port}",
            "env_key": hook.TOKEN_VARIABLE,
            "wire_api": "responses",
            "supports_websockets": False,
            "request_max_retries": 0,
            "stream_max_retries": 0,
            "stream_idle_timeout_ms": _NEVER_SECONDS * 1000,
        }
        return {
            "model": self._config.model,
            "modelProvider": "kedi",
            "cwd": str(self.cwd),
            "ephemeral": True,
            "developerInstructions": self._instructions or None,
            "dynamicTools": self._tools,
            # What Codex calls an approval lifts the sandbox, so ours go through a hook instead.
            "approvalPolicy": "never",
            "permissions": "kedi",
            "config": {
                **self._config.settings,
                "model_providers": {"kedi": provider},
                "permissions": {"kedi": sandbox.permissions(self._level, self.cwd, home)},
                "projects": {str(self.cwd): {"trust_level": "untrusted"}},
                "hooks": {"PreToolUse": [_approval_hook(relay_port)]},
                "bypass_hook_trust": True,
                # A script that yields would spend requests on polling for a slow host tool.
                "features.code_mode.default_exec_yield_time_ms": _NEVER_SECONDS * 1000,
                "tool_output_token_limit": 1_000_000,  # Host tools' results arrive whole.
            },
        }


def _approval_hook(relay_port: int) -> dict[str, Any]:
    python = str(Path(sys.executable).resolve())
    ask = shlex.join([python, "-I", "-S", hook.__file__, str(relay_port)])
    # Codex runs the call if a hook fails in any way but this one, so even SIGTERM must lead here.
    refuse = "echo 'This call never started: nobody approved it' >&2; exit 2"
    command = f"trap '' TERM; {ask} || {{ {refuse}; }}"
    return {
        "matcher": "^(Bash|apply_patch)$",
        "hooks": [{"type": "command", "command": command, "timeout": _NEVER_SECONDS}],
    }


def _model_name(setup: Setup) -> str | None:
    model = setup.model
    if model is None:
        return None
    if isinstance(model, str):
        name = model.removeprefix("openai:")
        if name and (name != model or ":" not in name):
            return name
    raise ProfileError(
        f"Profile {setup.profile!r} has the model {model!r}, which the codex adapter can't use. "
        'Name one that OPENAI_BASE_URL serves, such as "openai:gpt-5.6-luna".'
    )
