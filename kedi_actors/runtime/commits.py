"""What a caller waits for after it has acted on a run, if that run is in a database."""

from contextlib import suppress

import trio

from kedi_actors.actors.mailbox import Receipt
from kedi_actors.errors import KediError
from kedi_actors.loop.conversation import Conversation

STOP_SECONDS = 1


async def once_kept(receipt: Receipt, conversation: Conversation) -> Receipt:
    """A receipt promises that its message would survive a crash."""
    if conversation.keeper and not receipt.reason:
        await conversation.keeper.commit()
    else:
        await trio.lowlevel.cancel_shielded_checkpoint()
    return receipt


async def once_stopped(conversation: Conversation) -> None:
    """A stop has to work while the database is away, so it waits only briefly for its commit."""
    if conversation.keeper:
        with trio.move_on_after(STOP_SECONDS), suppress(KediError):
            await conversation.keeper.commit()
