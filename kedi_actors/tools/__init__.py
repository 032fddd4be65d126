"""What a model can call: the user's host tools, and the runtime's own."""
