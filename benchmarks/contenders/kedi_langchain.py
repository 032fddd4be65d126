"""The `langchain` adapter, on the same fake model as bare LangChain."""

from benchmarks.contenders.chat_model import child_model, parent_model
from benchmarks.contenders.kedi import Kedi


class KediOnLangChain(Kedi):
    def models(self):
        return child_model(self.probe), parent_model(self.delegation)
