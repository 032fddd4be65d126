"""What the measures of steps may ask of a contender."""

import os
import resource
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from functools import cache

import anyio

from benchmarks.process import ROOT
from benchmarks.steps import script

_DESCRIPTORS = 4096
"""Enough for a connection for each of 1,000 agents, which the usual limit isn't."""


class Client:
    """Builds one agent for each protocol, once. The agent's only tool is `fetch`."""

    def __init__(self, library="asyncio"):
        self.library = library
        self.agent = cache(self.build)
        self.fetched = []
        """The number of each record that was fetched, and the process's CPU time then."""

    async def fetch(self, number: int) -> str:
        """Fetch one record."""
        self.fetched.append((number, time.process_time()))
        return script.result(number)

    @asynccontextmanager
    async def open(self):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_DESCRIPTORS, hard)), hard))
        command = [sys.executable, "-m", "benchmarks.steps.server"]
        server = await anyio.to_thread.run_sync(
            lambda: subprocess.Popen(
                command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        )
        with server:
            self.url = f"http://127.0.0.1:{int(server.stdout.readline())}"
            os.environ.update(
                OPENAI_BASE_URL=f"{self.url}/v1",
                OPENAI_API_KEY="dummy",
                ANTHROPIC_BASE_URL=self.url,
                ANTHROPIC_API_KEY="dummy",
            )
            yield

    def build(self, protocol):
        raise NotImplementedError

    async def run(self, agent, task):
        """Hold one conversation, and return its answer."""
        raise NotImplementedError

    async def stream(self, agent, task, hear):
        """Hold one conversation, and call `hear` with each piece of text as it arrives."""
        raise NotImplementedError


def model_name(protocol):
    return script.MODELS[protocol].partition(":")[2]
