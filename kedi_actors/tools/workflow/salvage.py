"""The salvage table: the children that one task's workflows have started, by what they were asked.

A child is entered when it starts, and its outcome is read only by the next workflow. So one that
finishes while its workflow is being torn down is salvaged like any other. Each entry costs a start,
so a run adds at most `MAX_STARTS`, and it inherits no more than that from runs that were stopped.
"""

import collections
import hashlib
import json
from collections.abc import Callable

import attrs

from kedi_actors.errors import BudgetExceeded, KediError
from kedi_actors.policy.limits import MAX_STARTS
from kedi_actors.result import SubagentResult
from kedi_actors.schemas import Output
from kedi_actors.tools.call import Child


def key_of(subagent: str, prompt: str, output: Output | None) -> str:
    call = [subagent, prompt, output and output.schema]
    return hashlib.sha256(json.dumps(call, sort_keys=True).encode()).hexdigest()[:32]


@attrs.define
class Salvage:
    _started: list[tuple[str, Child]] = attrs.Factory(list)
    _run_id: str | None = None

    def use_for(self, run_id: str) -> None:
        """A resume, or a session's next turn, has new limits. So it inherits no failure."""
        if self._run_id not in (None, run_id):
            usable = [e for e in self._started if not isinstance(e[1].outcome, KediError)]
            self._started = usable[-MAX_STARTS:]
        self._run_id = run_id

    def enter(self, key: str, child: Child) -> None:
        self._started.append((key, child))

    def results(self) -> dict[str, collections.deque[SubagentResult]]:
        """What has succeeded so far, oldest first, in a copy for one workflow to use up."""
        results = collections.defaultdict[str, collections.deque[SubagentResult]](collections.deque)
        for key, child in self._started:
            if isinstance(child.outcome, SubagentResult):
                results[key].append(child.outcome)
        return results

    def kept(self, is_uncollected: Callable[[str], bool]) -> list[tuple[str, Child]]:
        """Those that outlived their workflow, and still run or have failed with nobody told."""
        return [
            (key, child)
            for key, child in self._started
            if child.status != "completed" and is_uncollected(child.run_id)
        ]

    def check_budget(self, subagent: str) -> None:
        """A new run would get fresh limits, so a profile that ran out of them isn't run again."""
        for _, child in self._started:
            if child.subagent == subagent and isinstance(child.outcome, BudgetExceeded):
                raise BudgetExceeded(
                    f"{child.name} ran out of budget, so it won't be started again."
                )
