"""Tools from MCP servers. Only `source` may be imported ahead of need: the rest loads the SDK."""
