"""What is measured. Each measure is written once, and runs unchanged on every contender."""
