"""A server with no SDK, which starts at once and says exactly what its argument tells it to.

Like servers on the Python SDK up to 1.9.0, it dies on a method that it doesn't know.
"""

import json
import os
import sys

script = json.loads(sys.argv[1])
greeting = {
    "protocolVersion": script.get("protocolVersion", "2025-11-25"),
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "plain", "version": "1"},
    "instructions": script.get("instructions", ""),
}

for line in sys.stdin:
    message = json.loads(line)
    if "id" not in message:
        continue
    match message["method"]:
        case "initialize":
            result = greeting
        case "tools/list":
            result = {"tools": [{"inputSchema": {"type": "object"}} | t for t in script["tools"]]}
        case "tools/call":
            said = f"{script.get('label', os.getpid())} {message['params']['name']}"
            result = {"content": [{"type": "text", "text": said}]}
        case unknown:
            sys.exit(f"No such method: {unknown}")
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
