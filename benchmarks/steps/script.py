"""What is said in a conversation. The server and the measure both know it."""

import re

MODELS = {
    "chat": "openai-chat:gpt-4o-mini",
    "responses": "openai:gpt-5.6-luna",
    "messages": "anthropic:claude-sonnet-4-6",
}
INSTRUCTIONS = "You audit records, one at a time."
REMARK = "That one is in order, so I will now fetch the next record and check it too."
"""It comes before each call. A stream carries it word by word."""
_LINE = 'backup "nightly" of host db-7 ended with status 0 after 312 s\n'
RECORD = (_LINE * 70)[:4091] + "<end>"
"""Each result has these 4 KiB after its number."""
TASK = re.compile(rb"Fetch (\d+) records, as one of (\d+) agents\.")


def task(steps, agents):
    return f"Fetch {steps} records, as one of {agents} agents."


def result(number):
    return f"{number}: {RECORD}"


def answer(steps):
    return f"All {steps} records are in order."
