from kedi_adapters import ACPAdapter
from tests.adapters.acp.launch import launch
from tests.conformance.backends.a2a import Prompted


class Subprocess(Prompted):
    def open(self, server, folder):
        return launch(server, folder, "resume")


BACKENDS = [Subprocess("acp", ACPAdapter, None)]
