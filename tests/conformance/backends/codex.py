import json

from kedi_adapters import CodexAdapter
from tests.conformance.backend import Backend


class CodexBackend(Backend):
    wire = "responses"

    def result(self, value, summary="Done."):
        return json.dumps({"task_summary": summary, "final_result": value})


# A model that Codex doesn't know calls tools directly. tests/adapters/codex has the other route.
BACKENDS = [CodexBackend("codex", CodexAdapter, "openai:house-model")]
