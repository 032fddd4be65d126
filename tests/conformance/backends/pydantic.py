from kedi_adapters import DirectAdapter, PydanticAdapter
from tests.conformance.backend import CHAT, MESSAGES, RESPONSES, Backend

BACKENDS = [
    Backend("direct-chat", DirectAdapter, CHAT),
    Backend("direct-responses", DirectAdapter, RESPONSES),
    Backend("direct-messages", DirectAdapter, MESSAGES),
    Backend("pydantic-thread-messages", PydanticAdapter, MESSAGES, "thread"),
    # "auto" is trio-asyncio on every Python that can run it.
    Backend("pydantic-auto-responses", PydanticAdapter, RESPONSES),
]
