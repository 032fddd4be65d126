from kedi_adapters import LangChainAdapter
from tests.conformance.backend import MESSAGES, RESPONSES, TRIO_ASYNCIO, Backend

BACKENDS = [
    Backend("langchain-thread-messages", LangChainAdapter, MESSAGES, "thread"),
    Backend(f"langchain-{TRIO_ASYNCIO}-responses", LangChainAdapter, RESPONSES, TRIO_ASYNCIO),
]
