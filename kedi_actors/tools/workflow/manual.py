"""What a model is told about its workflows, and what their code is checked against."""

from collections.abc import Mapping
from typing import Protocol

from kedi_actors.policy.profile import Profile
from kedi_actors.schemas import Output
from kedi_actors.tools.pages import PAGE_BYTES
from kedi_sandbox import MODULES, Limits, identifiers

_HEADER = """\
from typing import Any, TypedDict

class SubagentResult(TypedDict):
    run_id: str
    subagent: str
    task_summary: str  # The answer, or a summary if there is a final_result.
    final_result: Any  # Fits final_schema, a JSON Schema. None for a text answer.
"""
_SIGNATURE = """
async def {}(*, task: str, final_schema: dict[str, Any] | bool | None = None) -> SubagentResult:
"""
_DESCRIPTION = """\
Run a Python program that gives tasks to your subagents, and get the value of its last expression.
These are already defined in it:

```python
{functions}```

Each call starts a fresh conversation, so `task` must hold everything that the subagent needs.
Use top-level `await` for dependent work, and `import asyncio` with `await asyncio.gather(...)` for
independent work. A failed subagent raises RuntimeError. gather has no return_exceptions: catch the
error in an async function of your own. Calls still pending when the program ends are cancelled.

Syntax and types are checked before anything starts. Calls that succeeded in your earlier programs
are answered again for free if their arguments are the same, so correct the code and resend it. For
a fresh answer, reword the task. Up to {starts} subagents may start in all, at any depth.
Running out of any budget ends the program and can't be caught or retried.

The sandbox runs a subset of Python, with no yield, create_task or subclasses of builtin types.
It has no files, network, processes, environment, clocks, sleep or randomness, and none of your
other tools. You can import: {modules}.
Arguments and the last expression must be JSON. You see {page} KiB of that value and \
{printed} KiB of print().
Limits: {limits.seconds:g} s of computing, {memory} MiB of memory, {code} KiB of code."""


class Subagent(Protocol):
    @property
    def profile(self) -> Profile: ...
    @property
    def output(self) -> Output | None: ...


class Manual:
    def __init__(self, children: Mapping[str, Subagent]) -> None:
        names = identifiers(children, taken=("Any", "TypedDict", "SubagentResult"))
        self.subagents = {identifier: children[name] for name, identifier in names.items()}
        """By the name that code calls them by."""
        self.stubs = _HEADER + "".join(
            f"{_SIGNATURE.format(name)}    ...\n" for name in self.subagents
        )

    def description(self, starts: int, limits: Limits) -> str:
        functions = [
            _SIGNATURE.format(name) + _doc(child) for name, child in self.subagents.items()
        ]
        return _DESCRIPTION.format(
            functions=_HEADER + "".join(functions),
            starts=starts,
            modules=", ".join(MODULES),
            page=PAGE_BYTES >> 10,
            printed=limits.printed >> 10,
            memory=limits.memory >> 20,
            code=limits.code >> 10,
            limits=limits,
        )


def _doc(child: Subagent) -> str:
    profile = child.profile
    doc = " ".join(profile.description.split()) or f"Give a task to {profile.name}."
    if child.output:
        doc += f" With no final_schema, final_result fits {child.output.schema}."
    escaped = doc.replace("\\", "\\\\").replace('"', '\\"')
    return f'    """{escaped}"""\n'
