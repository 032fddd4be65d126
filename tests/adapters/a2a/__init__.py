"""A2AAdapter, against the SDK's own server."""
