"""One agent process, and the one session that a task has with it."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs
import trio
from acp import AGENT_METHODS, PROTOCOL_VERSION, schema

from kedi_adapters.acp.connection import ACPError, Connection, Refused
from kedi_adapters.acp.exchange import Exchange

START_SECONDS = 60.0
CANCEL_SECONDS = 1.0


@attrs.define
class Session:
    _connection: Connection
    id: str = ""
    has_system_prompt: bool = False
    _answered: trio.Event = attrs.Factory(trio.Event)

    async def open(self, cwd: Path, instructions: str, saved: str | None) -> None:
        """Resume the saved session, or else begin one."""
        with trio.move_on_after(START_SECONDS):
            can = await self._initialize()
            extras = can.session_capabilities or schema.SessionCapabilities()
            place: dict[str, Any] = {"cwd": str(cwd), "mcp_servers": []}
            if instructions and extras.system_prompt:
                content = schema.TextContentBlock(text=instructions)
                place["system_prompt"] = schema.SystemPrompt(mode="append", content=[content])
                self.has_system_prompt = True
            if saved and (extras.resume or can.load_session):
                with suppress(Refused):  # It has lost the session, so it gets a recap.
                    await self._resume(saved, place, replay=not extras.resume)
                    return
            request = schema.NewSessionRequest(**place)
            created = await self._connection.request(
                AGENT_METHODS["session_new"], request, schema.NewSessionResponse
            )
            self.id = created.session_id
            return
        problem = f"wasn't ready within {START_SECONDS:g} s. Check that these args start ACP."
        raise ACPError(self._connection.report(problem))

    async def prompt(self, texts: Sequence[str], exchange: Exchange) -> None:
        # A block that starts with a slash would be run as one of the agent's commands.
        texts = [f"Task: {text}" if text.lstrip().startswith("/") else text for text in texts]
        request = schema.PromptRequest(
            session_id=self.id, prompt=[schema.TextContentBlock(text=text) for text in texts]
        )
        self._answered = trio.Event()
        try:
            response = await self._connection.request(
                AGENT_METHODS["session_prompt"], request, schema.PromptResponse, exchange
            )
        finally:
            self._answered.set()
        if exchange.denial:
            problem = f"gave no answer after it was denied the call {exchange.denial}"
            raise ACPError(self._connection.report(problem))
        if response.stop_reason != "end_turn":
            problem = f"gave up on the prompt, with the stop reason {response.stop_reason!r}."
            raise ACPError(self._connection.report(problem))

    async def cancel(self) -> str | None:
        """Let it wind down by itself. Its process is stopped next, whatever it answers."""
        notification = schema.CancelNotification(session_id=self.id)
        self._connection.notify(AGENT_METHODS["session_cancel"], notification)
        with trio.move_on_after(CANCEL_SECONDS):
            await self._answered.wait()
            return None
        report = self._connection.report("didn't answer a cancel, so it is stopped.")
        logging.getLogger("kedi_actors").warning("%s", report)
        return report

    async def _initialize(self) -> schema.AgentCapabilities:
        request = schema.InitializeRequest(
            protocol_version=PROTOCOL_VERSION, client_capabilities=schema.ClientCapabilities()
        )
        agent = await self._connection.request(
            AGENT_METHODS["initialize"], request, schema.InitializeResponse
        )
        if agent.protocol_version != PROTOCOL_VERSION:
            problem = f"speaks version {agent.protocol_version} of ACP, not {PROTOCOL_VERSION}."
            raise ACPError(self._connection.report(problem))
        return agent.agent_capabilities or schema.AgentCapabilities()

    async def _resume(self, session_id: str, place: dict[str, Any], replay: bool) -> None:
        request = self._connection.request
        if replay:
            load = schema.LoadSessionRequest(session_id=session_id, **place)
            await request(AGENT_METHODS["session_load"], load, schema.LoadSessionResponse)
        else:
            resume = schema.ResumeSessionRequest(session_id=session_id, **place)
            await request(AGENT_METHODS["session_resume"], resume, schema.ResumeSessionResponse)
        self.id = session_id
