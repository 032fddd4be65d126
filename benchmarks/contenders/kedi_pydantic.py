"""The `direct` and `pydantic` adapters, on the same `FunctionModel` as bare Pydantic AI."""

from contextlib import asynccontextmanager
from unittest import mock

from benchmarks.contenders.function_model import child_model, parent_model
from benchmarks.contenders.kedi import Kedi


def as_if_on_trio():
    """`direct` runs OpenAI's and Anthropic's models on Trio, and any other over the bridge.

    Within this, the fake model is treated as one of the first kind. No user can ask for that.
    """
    return mock.patch("kedi_adapters.pydantic.models._runs_on_trio", lambda model: True)


class KediOnPydanticAI(Kedi):
    def models(self):
        return child_model(self.probe), parent_model(self.delegation)


class KediWithNoBridge(KediOnPydanticAI):
    @asynccontextmanager
    async def open(self):
        with as_if_on_trio():
            async with super().open():
                yield
