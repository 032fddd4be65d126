from kedi_adapters import LangChainAdapter
from tests.conformance.backend import MESSAGES, RESPONSES, Backend

BACKENDS = [
    Backend("langchain-thread-messages", LangChainAdapter, MESSAGES, "thread"),
    Backend("langchain-auto-responses", LangChainAdapter, RESPONSES),
]
