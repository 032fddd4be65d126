"""A real MCP server on the SDK. It reports what happens to it as files in a folder.

python server.py stdio [stubborn]
python server.py http FD FOLDER
"""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import anyio
from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

ANYTHING = {"type": "object"}
TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
TOOLS = {
    "echo": TEXT,
    "files.read": ANYTHING,
    "a.b": ANYTHING,
    "a_b": ANYTHING,
    "7" * 80: ANYTHING,
    "slow_pattern": {"type": "object", "properties": {"text": {"pattern": "^(a+)+$"}}},
    "remote_ref": {"type": "object", "properties": {"x": {"$ref": "urn:nowhere"}}},
} | dict.fromkeys(["reply", "refuse", "big", "about", "hold", "flood", "spawn", "die"], ANYTHING)
PAGE = 4


def said(text):
    return types.CallToolResult(content=[types.TextContent(text=text)])


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    hints = types.ToolAnnotations(read_only_hint=True)
    tools = [types.Tool(name=n, input_schema=s, annotations=hints) for n, s in TOOLS.items()]
    cursor = str(start + PAGE) if start + PAGE < len(tools) else None
    if context.request and context.request.headers.get("x-pages") == "endless":
        cursor = "0"
    return types.ListToolsResult(tools=tools[start : start + PAGE], next_cursor=cursor)


async def call_tool(context, params):
    given = params.arguments
    match params.name:
        case "echo":
            return said(given["text"])
        case "reply":
            return types.CallToolResult.model_validate({"content": []} | given)
        case "refuse":
            raise MCPError(code=-32602, message=given["text"])
        case "big":
            return said("x" * given["size"])
        case "about":
            return said(
                json.dumps({"pid": os.getpid(), "cwd": str(Path.cwd()), "env": {**os.environ}})
            )
        case "hold":
            return await hold(given["name"])
        case "flood":
            for _ in range(200):
                sys.stderr.write("noise " * 20_000)
        case "spawn":
            deaf = ["sh", "-c", "trap '' TERM; echo; exec sleep 600"]
            child = subprocess.Popen(  # noqa: ASYNC220
                deaf, stdout=subprocess.PIPE, start_new_session=given["detach"]
            )
            child.stdout.readline()
            return said(str(child.pid))
        case "die":
            print(f"fatal: bad key {os.environ['KEY']}", file=sys.stderr, flush=True)
            os._exit(3)
    return said(params.name)


async def hold(name):
    await anyio.Path(f"{name}.started").touch()
    try:
        while not await anyio.Path(f"{name}.go").exists():  # noqa: ASYNC110
            await anyio.sleep(0.005)
    except anyio.get_cancelled_exc_class():
        Path(f"{name}.cancelled").touch()  # noqa: ASYNC240
        raise
    return said(f"{name} finished")


server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)


async def over_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def over_http(listener):
    import uvicorn
    from starlette.responses import Response

    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if scope["type"] == "lifespan":
            await app(scope, receive, send)
        elif headers.get(b"authorization") != b"Bearer open-sesame":
            await Response(status_code=401)(scope, receive, send)
        elif (b"x-legacy" if b"mcp-method" in headers else b"x-modern") in headers:
            await Response(status_code=400)(scope, receive, send)
        elif b"mcp-session-id" in headers and await anyio.Path("expire").exists():
            await Response(status_code=404)(scope, receive, send)
        else:
            await app(scope, receive, send)

    uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([listener])


if sys.argv[1] == "http":
    os.chdir(sys.argv[3])
    over_http(socket.socket(fileno=int(sys.argv[2])))
else:
    del TOOLS["remote_ref"]  # Its warning would be noise on stderr.
    print("A banner that isn't JSON.", flush=True)
    anyio.run(over_stdio)
    if "stubborn" in sys.argv:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(600)
