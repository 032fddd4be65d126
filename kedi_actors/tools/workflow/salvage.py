"""The salvage table: the children that one task's workflows have started, by what they were asked.

A child is entered when it starts, and its outcome is read only by the next workflow. So one that
finishes while its workflow is being torn down is salvaged like any other. Each entry costs a start,
so the table never holds more than `MAX_STARTS`, and nothing has to be evicted.
"""

import collections
import hashlib
import json

import attrs

from kedi_actors.actors.role import Role
from kedi_actors.actors.task import SubagentResult, Task
from kedi_actors.errors import BudgetExceeded
from kedi_actors.schemas import Output


def key_of(role: Role, prompt: str, output: Output | None) -> bytes:
    call = [role.profile.name, prompt, output and output.schema]
    return hashlib.sha256(json.dumps(call, sort_keys=True).encode()).digest()


@attrs.define
class Salvage:
    _started: list[tuple[bytes, Task]] = attrs.Factory(list)

    @classmethod
    def of(cls, parent: Task) -> "Salvage":
        table: Salvage = parent.scratch.setdefault(cls, cls())
        return table

    def enter(self, key: bytes, child: Task) -> None:
        self._started.append((key, child))

    def results(self) -> dict[bytes, collections.deque[SubagentResult]]:
        """What has succeeded so far, oldest first, in a copy for one workflow to use up."""
        results = collections.defaultdict[bytes, collections.deque[SubagentResult]](
            collections.deque
        )
        for key, child in self._started:
            if isinstance(child.outcome, SubagentResult):
                results[key].append(child.outcome)
        return results

    def check_budget(self, role: Role) -> None:
        """A new run would get fresh limits, so a profile that ran out of them isn't run again."""
        for _, child in self._started:
            if child.role is role and isinstance(child.outcome, BudgetExceeded):
                raise BudgetExceeded(f"{child} ran out of budget, so it won't be started again.")
