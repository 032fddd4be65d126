from kedi_adapters import DSPyAdapter
from tests.conformance.backend import CHAT, MESSAGES, RESPONSES, TRIO_ASYNCIO, Backend

BACKENDS = [
    Backend(f"dspy-{TRIO_ASYNCIO}-chat", DSPyAdapter, CHAT, TRIO_ASYNCIO),
    Backend("dspy-thread-messages", DSPyAdapter, MESSAGES, "thread"),
    Backend("dspy-thread-responses", DSPyAdapter, RESPONSES, "thread"),
]
