"""An MCP server with one slow tool, for redirect.kedi. It reads nothing, and only waits."""

import anyio
from mcp.server.mcpserver import MCPServer

SECONDS = 30

server = MCPServer("logs", log_level="WARNING")


@server.tool()
async def search_logs() -> str:
    """Search the database's logs for errors. This is slow."""
    await anyio.sleep(SECONDS)
    return "The database's logs have no errors."


if __name__ == "__main__":
    server.run()
