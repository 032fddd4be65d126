from kedi_adapters import DirectAdapter, PydanticAdapter
from tests.conformance.backend import CHAT, MESSAGES, RESPONSES, TRIO_ASYNCIO, Backend

BACKENDS = [
    Backend("direct-chat", DirectAdapter, CHAT),
    Backend("direct-responses", DirectAdapter, RESPONSES),
    Backend("direct-messages", DirectAdapter, MESSAGES),
    Backend("pydantic-thread-messages", PydanticAdapter, MESSAGES, "thread"),
    Backend(f"pydantic-{TRIO_ASYNCIO}-responses", PydanticAdapter, RESPONSES, TRIO_ASYNCIO),
]
