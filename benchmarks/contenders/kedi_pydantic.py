"""The `direct` and `pydantic` adapters, on the same `FunctionModel` as bare Pydantic AI."""

from benchmarks.contenders.function_model import child_model, parent_model
from benchmarks.contenders.kedi import Kedi


class KediOnPydanticAI(Kedi):
    def models(self):
        return child_model(self.probe), parent_model(self.delegation)
