"""From a profile to the command line and environment of Claude Code."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import attrs
import claude_agent_sdk
import pydantic

from kedi_actors import ProfileError
from kedi_actors.adapter import Message, Setup, Turn
from kedi_adapters import toolchains
from kedi_adapters.claude import sandbox, session
from kedi_adapters.claude.confinement import BUILTIN_TOOLS, SHELL, Confinement
from kedi_adapters.settings import checked_settings
from kedi_adapters.workspace import LOCALE, Workspace, WorkspaceSettings, inherited

BINARY = Path(claude_agent_sdk.__file__).parent / "_bundled" / "claude"
SERVER = "host"
NEVER_SECONDS = 2_000_000  # About the most that its timers hold. The task's deadline comes first.

_SWITCHES = (
    # No traffic but the conversation.
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "DISABLE_AUTOUPDATER",
    "DISABLE_ERROR_REPORTING",
    "DISABLE_TELEMETRY",
    "DISABLE_COMPACT",
    "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK",
    # Nothing from the machine or the project enters it.
    "CLAUDE_CODE_DISABLE_ATTACHMENTS",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY",
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS",
    "CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS",
    # No command outlives its call, or moves the folder that paths are checked against.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS",
    "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR",
    # Host tools keep the names that the runtime's messages call them by.
    "CLAUDE_AGENT_SDK_MCP_NO_PREFIX",
)
_ENVIRONMENT = {
    **dict.fromkeys(_SWITCHES, "1"),
    "CLAUDE_CODE_ENTRYPOINT": "sdk-py",
    "CLAUDE_CODE_MAX_RETRIES": "0",
    "CLAUDE_CODE_BLOCKING_LIMIT_OVERRIDE": "1000000000",  # The runtime keeps the context small.
    "CLAUDE_CODE_STOP_HOOK_BLOCK_CAP": "1000000",  # The request limit bounds it instead.
    "GIT_DIR": "/dev/null",  # Its own git is unconfined, so it mustn't find a run's repository.
    # The relay hands over a response only once it is whole, and a tool may wait for a child.
    "API_TIMEOUT_MS": str(NEVER_SECONDS * 1000),
    "API_FORCE_IDLE_TIMEOUT": "0",
    "MCP_TOOL_TIMEOUT": str(NEVER_SECONDS * 1000),
    "CLAUDE_CODE_SDK_MCP_TOOL_IDLE_TIMEOUT": "0",
    # Host tools are all offered, run side by side, and are not cut short.
    "ENABLE_TOOL_SEARCH": "false",
    "CLAUDE_CODE_MAX_TOOL_USE_CONCURRENCY": "100",
    "CLAUDE_CODE_MAX_MCP_DESCRIPTION_LENGTH": "1000000",
    "MAX_MCP_OUTPUT_TOKENS": "1000000",
}


class Settings(WorkspaceSettings):
    builtin_tools: Sequence[Literal[BUILTIN_TOOLS]] = BUILTIN_TOOLS  # type: ignore[valid-type]
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    max_tokens: pydantic.PositiveInt | None = None


@attrs.frozen
class Launch:
    model: str
    setup: Setup
    settings: Settings

    @classmethod
    async def checked(cls, setup: Setup) -> "Launch":
        who = f"Profile {setup.profile!r}"
        model = setup.model.removeprefix("anthropic:") if isinstance(setup.model, str) else None
        if not model or ":" in model:
            problem = "no model" if setup.model is None else f"the model {setup.model!r}"
            raise ProfileError(
                f"{who} has {problem}. The claude adapter needs the name of an Anthropic model, "
                'such as "anthropic:claude-sonnet-4-6".'
            )
        settings = checked_settings(Settings, setup, "claude")
        if not BINARY.is_file():
            raise ProfileError(
                "This claude-agent-sdk came without its binary, and no other is ever used. On "
                "Linux or macOS, run: pip install --force-reinstall --only-binary :all: "
                f"claude-agent-sdk=={claude_agent_sdk.__version__}"
            )
        if SHELL in settings.builtin_tools:
            await sandbox.check(setup.profile)
        return cls(model, setup, settings)

    async def confine(self, turn: Turn, scratch: Path) -> Confinement:
        workspace = await Workspace.prepare(
            turn.run.cwd, turn.run.sandbox, self.setup, self.settings, scratch, [BINARY.parent]
        )
        return Confinement(workspace)

    def prepare(
        self, turn: Turn, past: Sequence[Message], confinement: Confinement, builtins: Sequence[str]
    ) -> list[str]:
        """Fill the config folder, and return the command."""
        workspace = confinement.workspace
        folder = confinement.config / "projects"
        folder /= claude_agent_sdk.project_key_for_directory(workspace.cwd)
        folder.mkdir(parents=True)
        sandbox.temporary(workspace).mkdir()
        session_id = session.id_for(turn.run.conversation_id)
        if past:
            lines = "".join(session.lines(past, session_id, self.model))
            (folder / f"{session_id}.jsonl").write_text(lines, encoding="utf-8")
        prompt = confinement.config / "instructions.txt"
        wanted = self.settings.project_instructions and not turn.run.is_summary
        project = workspace.project_instructions() if wanted else ""
        prompt.write_text(turn.run.instructions + project, encoding="utf-8")
        shell = sandbox.prepare(workspace) if SHELL in builtins else {}
        flags = {
            "input-format": "stream-json",
            "output-format": "stream-json",
            "model": self.model,
            # Its own instructions are about coding with its own tools.
            "append-system-prompt-file" if builtins else "system-prompt-file": prompt,
            "resume" if past else "session-id": session_id,
            "tools": ",".join(builtins),  # An allow-list: several others can start an agent.
            "permission-mode": "dontAsk",  # What our hook hasn't allowed is denied.
            "setting-sources": "",
            "settings": json.dumps({"permissions": confinement.permissions(), **shell}),
            "mcp-config": json.dumps({"mcpServers": {SERVER: {"type": "sdk", "name": SERVER}}}),
            "effort": self.settings.effort,
        }
        options = [f"--{name}={value}" for name, value in flags.items() if value is not None]
        return [str(BINARY), "--verbose", "--strict-mcp-config", *options]

    def environment(self, confinement: Confinement, relay_port: int, token: str) -> dict[str, str]:
        workspace = confinement.workspace
        most = self.settings.max_tokens
        return {
            **inherited(LOCALE),
            **_ENVIRONMENT,
            **({"CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(most)} if most else {}),
            **sandbox.environment(workspace),
            "HOME": str(workspace.scratch),
            "PATH": toolchains.SYSTEM_PATH,
            "CLAUDE_CONFIG_DIR": str(confinement.config),
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{relay_port}",
            "ANTHROPIC_API_KEY": token,
        }
