"""The state file: its format, and reading and replacing it. Everything here may block."""
