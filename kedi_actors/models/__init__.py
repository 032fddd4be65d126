"""Models that live in this process and need no SDK: `offline`, and scripted ones."""
