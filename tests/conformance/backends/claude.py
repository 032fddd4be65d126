from kedi_adapters import ClaudeAdapter
from tests.conformance.backend import MESSAGES, Backend

BACKENDS = [Backend("claude", ClaudeAdapter, MESSAGES)]
