"""An ACP agent on the SDK. It passes prompts to the loopback model, and acts out its tool calls.

Usage: python -m tests.adapters.acp.agent MODEL_URL FOLDER [load | resume | system | mute | v2]...
Sessions, process ids and a log of the methods called are kept in FOLDER.
"""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import pydantic

from tests.adapters.a2a.model import ask, heard

pydantic.BaseModel.model_config["defer_build"] = True  # Most of the SDK's time to import.

import acp  # noqa: E402
from acp import schema  # noqa: E402

URL, FOLDER, TRAITS = sys.argv[1], Path(sys.argv[2]), sys.argv[3:]
OPTIONS = ["allow_always", "allow_once", "reject_always", "reject_once"]


def record(name, line):
    with (FOLDER / name).open("a") as file:
        print(line, file=file)


def chunk(text, kind=schema.AgentMessageChunk, **fields):
    return kind(content=schema.TextContentBlock(text=text), **fields)


class Stop(Exception):
    pass


class Agent:
    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **options):
        if "mute" in TRAITS:
            print("Waiting for a browser.", file=sys.stderr, flush=True)
            await ask(URL, [{"role": "system", "content": "mute"}, *heard(["Hello?"])])
        extras = schema.SessionCapabilities(
            resume={} if "resume" in TRAITS else None,
            system_prompt={} if "system" in TRAITS else None,
        )
        can = schema.AgentCapabilities(load_session="load" in TRAITS, session_capabilities=extras)
        version = 2 if "v2" in TRAITS else protocol_version
        return schema.InitializeResponse(protocol_version=version, agent_capabilities=can)

    async def new_session(self, cwd, system_prompt=None, **options):
        record("log", "new")
        if "locked" in TRAITS:
            raise acp.RequestError.auth_required()
        self.id, self.cwd = uuid.uuid4().hex, cwd
        blocks = system_prompt.content if system_prompt else []
        self.messages = [{"role": "system", "content": block.text} for block in blocks]
        return schema.NewSessionResponse(session_id=self.id)

    async def resume_session(self, session_id, cwd, **options):
        record("log", "resume")
        self._restore(session_id)
        return schema.ResumeSessionResponse()

    async def load_session(self, cwd, session_id, **options):
        record("log", "load")
        self._restore(session_id)
        await self._update(chunk(self.messages[-1]["content"]))

    def _restore(self, session_id):
        self.id = session_id
        self.messages = json.loads((FOLDER / f"{session_id}.json").read_text())

    async def prompt(self, session_id, prompt, **options):
        self.messages += heard(block.text for block in prompt)
        self.working = asyncio.create_task(self._work())
        try:
            await self.working
        except asyncio.CancelledError:
            return schema.PromptResponse(stop_reason="cancelled")
        except Stop as stop:
            return schema.PromptResponse(stop_reason=str(stop))
        (FOLDER / f"{self.id}.json").write_text(json.dumps(self.messages))
        return schema.PromptResponse(stop_reason="end_turn")

    async def cancel(self, session_id, **options):
        record("log", "cancel")
        self.working.cancel()

    async def _work(self):
        while True:
            reply = await ask(URL, self.messages)
            said = reply["content"] or ""
            await self._update(chunk(said[:3]))
            if thought := reply.get("reasoning_content"):
                await self._update(chunk(thought, schema.AgentThoughtChunk))
            await self._update(chunk(said[3:]))
            if "tool_calls" not in reply:
                return
            for call in reply["tool_calls"]:
                act = getattr(self, f"do_{call['function']['name']}")
                result = json.dumps(await act(**json.loads(call["function"]["arguments"])))
                self.messages.append(
                    {"role": "tool", "tool_call_id": call["id"], "content": result}
                )

    async def _update(self, update):
        await self.client.session_update(session_id=self.id, update=update)

    async def do_use(self, kind=None, path=None, offers=OPTIONS):
        """Announce a call, ask permission by its id alone, and return the option chosen."""
        name, locations = uuid.uuid4().hex, path and [schema.ToolCallLocation(path=path)]
        await self._update(
            schema.ToolCallStart(
                tool_call_id=name,
                title="A call",
                kind=kind,
                locations=locations,
                raw_input={"n": 1},
            )
        )
        response = await self.client.request_permission(
            session_id=self.id,
            tool_call=schema.ToolCallUpdate(tool_call_id=name),
            options=[schema.PermissionOption(option_id=o, name=o, kind=o) for o in offers],
        )
        choice = getattr(response.outcome, "option_id", "cancelled")
        status = "completed" if choice.startswith("allow") else "failed"
        await self._update(schema.ToolCallProgress(tool_call_id=name, status=status))
        return choice

    async def do_run(self, command, output=None):
        """Announce a call and run it without asking. With no output, it never ends."""
        start = schema.ToolCallStart(tool_call_id="same", title=command, kind="execute")
        await self._update(start)
        if output is not None:
            said = schema.TextContentBlock(text=output.format_map(os.environ))
            content = [schema.ContentToolCallContent(content=said)]
            await self._update(
                schema.ToolCallProgress(tool_call_id="same", status="completed", content=content)
            )

    async def do_overflow(self):
        """Announce a call with a number that is too large for a float, and never end it."""
        update = {"sessionUpdate": "tool_call", "toolCallId": "big", "title": "", "rawInput": "N"}
        params = {"sessionId": self.id, "update": update}
        line = json.dumps({"jsonrpc": "2.0", "method": "session/update", "params": params})
        os.write(1, line.replace('"N"', "1e999").encode() + b"\n")

    async def do_say(self, text, id):
        await self._update(chunk(text, message_id=id))

    async def do_look(self):
        return {"cwd": [self.cwd, str(Path.cwd())], "env": sorted(os.environ)}

    async def do_borrow(self):
        try:
            await self.client.read_text_file(session_id=self.id, path=str(FOLDER / "log"))
        except acp.RequestError as error:
            return str(error)

    async def do_stop(self, reason):
        raise Stop(reason)

    async def do_flood(self):
        print("noise " * 500_000, file=sys.stderr, flush=True)
        os.write(1, b"A stray print.\n")

    async def do_spawn(self, detached):
        sleeper = [sys.executable, "-S", "-c", "import signal; signal.pause()"]
        record("pids", subprocess.Popen(sleeper, start_new_session=detached).pid)  # noqa: ASYNC220

    async def do_crash(self):
        print(f"Out of memory with {os.environ['AGENT_KEY']}.", file=sys.stderr, flush=True)
        os._exit(3)

    async def do_hang(self):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        print("Deadlocked.", file=sys.stderr, flush=True)
        await self._update(chunk("Half a sen"))
        hung = [{"role": "system", "content": "hung"}, *heard(["Hello?"])]
        threading.Thread(target=asyncio.run, args=[ask(URL, hung)]).start()
        threading.Event().wait()


record("pids", os.getpid())
asyncio.run(acp.run_agent(Agent(), use_unstable_protocol=True))
