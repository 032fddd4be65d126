"""The approval of a call that a backend runs itself, such as a harness's shell command."""

import json
from collections.abc import Mapping
from typing import Any

from kedi_actors.actors.journal import Call
from kedi_actors.policy.approval import Risk
from kedi_actors.tools.approvals import Proposal, approved


async def gate(risk: Risk, call: Call) -> None:
    """Fail `call`, or begin it with the arguments that every policy accepts."""

    async def review(written: Mapping[str, Any] | str) -> Proposal:
        # Only the backend knows their schema, so an edit is its to check.
        return Proposal(json.loads(written) if isinstance(written, str) else dict(written), risk)

    if (arguments := await approved(call, review)) is not None:
        call.begin()
        call.approved = arguments
