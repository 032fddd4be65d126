"""The approval of a call that a backend runs itself, such as a harness's shell command."""

from collections.abc import Mapping
from typing import Any

from kedi_actors.policy.approval import Risk
from kedi_actors.schemas import Mismatch
from kedi_actors.schemas.arguments import as_object
from kedi_actors.tools.approvals import Proposal, approved
from kedi_actors.tools.call import Call
from kedi_actors.tools.signature import BadArguments


async def gate(risk: Risk, call: Call) -> None:
    """Fail `call`, or begin it with the arguments that every policy accepts."""

    async def review(written: Mapping[str, Any] | str) -> Proposal:
        # Only the backend knows their schema, so an edit is its to check.
        try:
            return Proposal(as_object(written), risk)
        except Mismatch as error:
            raise BadArguments(f"Invalid arguments for {call.request.name}: {error}") from None

    call.place.leave()  # The backend orders its own tools.
    if (arguments := await approved(call, review)) is not None:
        call.begin()
        call.approved = arguments
