from kedi_adapters import DSPyAdapter
from tests.conformance.backend import CHAT, MESSAGES, RESPONSES, Backend

BACKENDS = [
    Backend("dspy-auto-chat", DSPyAdapter, CHAT),
    Backend("dspy-thread-messages", DSPyAdapter, MESSAGES, "thread"),
    Backend("dspy-thread-responses", DSPyAdapter, RESPONSES, "thread"),
]
