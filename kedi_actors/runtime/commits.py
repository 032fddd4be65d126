"""What a caller waits for after it has acted on a run, if that run is in a database."""

from contextlib import suppress

import trio

from kedi_actors.actors.mailbox import Receipt
from kedi_actors.errors import KediError
from kedi_actors.loop.conversation import Conversation

STOP_SECONDS = 1


async def once_kept(receipt: Receipt, conversation: Conversation) -> Receipt:
    """A receipt promises that its message would survive a crash."""
    await trio.lowlevel.cancel_shielded_checkpoint()
    if conversation.keeper and not receipt.reason:
        # Once more, so that whatever a redirect has cancelled is certain to have gone first.
        await trio.lowlevel.cancel_shielded_checkpoint()
        await conversation.keeper.commit()
    return receipt


async def commit_if_quick(conversation: Conversation) -> None:
    """For a stop, and for taking an answer. Those have to work while the database is away."""
    if conversation.keeper:
        with trio.move_on_after(STOP_SECONDS), suppress(KediError):
            await conversation.keeper.commit()
