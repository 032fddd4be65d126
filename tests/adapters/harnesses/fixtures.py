import subprocess
from contextlib import asynccontextmanager

import trio

from kedi_actors import KediRuntime
from tests.conformance.fixtures import TASK, Scenario
from tests.model_server import Call


class RootScenario(Scenario):
    """Its runs have no parent, so a profile's own approval policy is the only one."""

    @asynccontextmanager
    async def scope(self, fail_closed=True, **options):
        options.setdefault("cleanup_timeout", 50)  # However slow the machine is.
        runtime = KediRuntime(self._profiles.values(), adapter=self.adapter, **options)
        with self.events.listening():
            async with runtime.subagents(fail_closed=fail_closed) as agents:
                self.runtime = runtime
                yield agents

    def shell(self, command):
        if self.adapter.name == "claude":
            return Call("Bash", command=command)
        return Call("exec_command", cmd=command)

    async def outputs(self, *steps, state=None, **options):
        """What the model reads after each of these commands or calls."""
        calls = [self.shell(step) if isinstance(step, str) else step for step in steps]
        script = self.profile("coder", *calls, "Done.", approval="allow", **options)
        async with self.scope(subagent_state_path=state) as agents:
            await (await agents.start("coder", TASK)).wait()
        return [result.text for result in script.requests[-1].results]


def plant(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        if content.startswith("#!"):
            path.chmod(0o755)


def git(folder, *words):
    who = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    ended = subprocess.run(["git", *who, *words], cwd=folder, check=True, capture_output=True)
    return ended.stdout.decode().strip()


def names(folder):
    return sorted(path.name for path in folder.iterdir())


async def appeared(path):
    with trio.fail_after(30):
        while not await trio.Path(path).exists():  # noqa: ASYNC110
            await trio.sleep(0.01)
