"""Searches for a wake's proof of work without holding up the event loop."""

import asyncio
import secrets
from collections.abc import Callable

from pombo_push.protocol.messages import ChannelType, Wake
from pombo_push.protocol.proof import MAX_NONCE, epoch_at, find_nonce
from pombo_push.protocol.tags import Tag

NONCES_PER_TURN = 1024
"""Under a millisecond. Keccak keeps the GIL, so a thread would delay the loop more, by 5 ms a switch."""


async def prove(tag: Tag, channel_type: ChannelType, difficulty: int, now_ms: Callable[[], int]) -> Wake:
    """A wake for the epoch in which the search ends."""
    # From 0, as the web app counts, our wake could equal another sender's and be dropped as its duplicate.
    start = secrets.randbelow(MAX_NONCE // 2)
    while True:
        epoch = epoch_at(now_ms())
        nonce = find_nonce(tag, epoch, range(start, start + NONCES_PER_TURN), difficulty)
        if nonce is not None and epoch == epoch_at(now_ms()):
            return Wake.proven(tag, epoch, nonce, channel_type)
        start += NONCES_PER_TURN
        await asyncio.sleep(0)
