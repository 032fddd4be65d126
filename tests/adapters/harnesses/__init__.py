"""What the claude and codex adapters have in common."""
