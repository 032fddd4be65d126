from tests.adapters.langchain.test_stories import *  # noqa: F403
