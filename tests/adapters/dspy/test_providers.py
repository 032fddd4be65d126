from tests.adapters.langchain.test_providers import *  # noqa: F403
