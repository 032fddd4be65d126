"""From a profile and a run to the parameters of a Codex thread."""

import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import attrs
import pydantic

from kedi_actors import ProfileError
from kedi_actors.adapter import Setup, Turn, text
from kedi_adapters.codex import hook, sandbox
from kedi_adapters.codex.home import Home
from kedi_adapters.settings import checked_settings
from kedi_adapters.workspace import Workspace, WorkspaceSettings

_OWN_TOOLS = re.compile(
    "Bash|apply_patch|exec|exec_command|mcp|mcp__.*|shell_command|wait|write_stdin"
)
_NEVER_SECONDS = 365 * 24 * 3600
"""For Codex's timeouts on waiting for us. The task's deadline is the only one."""


_Tokens = Annotated[int, pydantic.Field(gt=0, lt=2**63)]
_Word = Annotated[str, pydantic.Field(min_length=1)]


class Settings(WorkspaceSettings, strict=True):
    """Any other key of Codex's configuration might lift the ceiling."""

    model_auto_compact_token_limit: _Tokens | None = None
    model_context_window: _Tokens | None = None
    model_reasoning_effort: _Word | None = None
    model_reasoning_summary: Literal["auto", "concise", "detailed", "none"] | None = None
    model_verbosity: Literal["low", "medium", "high"] | None = None
    service_tier: _Word | None = None


_OURS = {*WorkspaceSettings.model_fields, "model_auto_compact_token_limit", "model_context_window"}


@attrs.frozen
class Config:
    model: str | None
    setup: Setup
    settings: Settings

    @classmethod
    def of(cls, setup: Setup) -> "Config":
        settings = checked_settings(Settings, setup, "codex")
        _check_names(f"Profile {setup.profile!r}", setup.bodies)
        return cls(_model_name(setup), setup, settings)

    def thread(self, turn: Turn) -> "Thread":
        _check_names("An MCP server", (tool.name for tool in turn.run.tools))  # Known only by now.
        ending = ""
        # Not `outputSchema`, which makes the provider refuse all but a subset of JSON Schema.
        if schema := turn.run.output_schema:
            ending = (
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
            for tool in turn.run.tools
        ]
        return Thread(self, turn.run.instructions, ending, tools, turn.run.cwd, turn.run.sandbox)


@attrs.frozen
class Thread:
    _config: Config
    _instructions: str
    _ending: str
    _tools: list[dict[str, Any]]
    _cwd: Path
    _level: str | None

    async def workspace(self, home: Home) -> Workspace:
        setup, settings = self._config.setup, self._config.settings
        programs = sandbox.programs(self._cwd)
        return await Workspace.prepare(self._cwd, self._level, setup, settings, home.path, programs)

    def parameters(self, workspace: Workspace, relay_port: int) -> dict[str, Any]:
        settings = self._config.settings
        project = workspace.project_instructions() if settings.project_instructions else ""
        instructions = (self._instructions + project + self._ending).strip()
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
            "cwd": str(self._cwd),
            "ephemeral": True,
            "developerInstructions": instructions or None,
            "dynamicTools": self._tools,
            # What Codex calls an approval lifts the sandbox, so ours go through a hook instead.
            "approvalPolicy": "never",
            "permissions": "kedi",
            "config": {
                **settings.model_dump(exclude=_OURS, exclude_none=True),
                "model_providers": {"kedi": provider},
                "permissions": {"kedi": sandbox.permissions(self._level, workspace)},
                "shell_environment_policy.set": sandbox.environment(workspace),
                "projects": {str(self._cwd): {"trust_level": "untrusted"}},
                "hooks": {"PreToolUse": [_approval_hook(relay_port)]},
                "bypass_hook_trust": True,
                # A script that yields would spend requests on polling for a slow host tool.
                "features.code_mode.default_exec_yield_time_ms": _NEVER_SECONDS * 1000,
                "tool_output_token_limit": 1_000_000,  # Host tools' results arrive whole.
            },
        }


def _check_names(whose: str, names: Iterable[str]) -> None:
    if taken := next(filter(_OWN_TOOLS.fullmatch, names), None):
        raise ProfileError(
            f"{whose} has a tool named {taken!r}, a name that Codex keeps for its own. Rename it."
        )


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
