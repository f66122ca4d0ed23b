"""Removes registrations that have shown no sign of life for `REGISTRATION_TTL_DAYS`."""

import asyncio
from contextlib import suppress

from pombo_push.errors import PomboError
from pombo_push.relay.delivery import Wiring
from pombo_push.store.records import day_of

_PASS_SECONDS = 3600
_STEP_PAUSE_SECONDS = 0.02


async def expire_registrations(wiring: Wiring, ttl_days: int) -> None:
    while True:
        with suppress(PomboError):
            async for removed in wiring.store.registry.expire(day_of(wiring.now()) - ttl_days):
                wiring.activity.devices["expired"] += removed
                await asyncio.sleep(_STEP_PAUSE_SECONDS)
        await asyncio.sleep(_PASS_SECONDS)
