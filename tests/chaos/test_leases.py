"""Holds on work: one that two servers handed out, and one that outlasts its lease."""

import asyncio

import pytest

from pombo_client.testing.emulators import Stall
from pombo_push.store.database import Database
from pombo_push.store.schedule import Job
from tests.support import eventually


async def test_an_entry_that_is_handed_out_twice_is_begun_once_and_leaves_nothing(rig, redis_server):
    relay = await rig.start()
    [device] = await rig.devices("webpush", 1)
    device.script(Stall())
    await rig.wake(settle=False)
    await eventually(lambda: device.requests, 30)

    # What a second reader does, if a new primary hands the entry out again.
    [stream] = redis_server.client.keys("*:jobs:*")
    [(entry, fields)] = redis_server.client.xrange(stream)
    assert await relay.store.schedule.begin(Job.named(fields[b"job"], entry.decode()), 0) is None
    assert redis_server.client.xlen(stream) == 1

    device.heal()
    await rig.settled()
    assert device.pushes


async def test_a_retry_at_a_slow_service_is_not_sent_again_while_it_is_under_way(rig):
    relay = await rig.start()
    [device] = await rig.devices("webpush", 1)
    device.fail(503)
    device.script(Stall())
    relay.store.schedule.lease = 3
    await rig.wake()
    await eventually(lambda: len(device.requests) == 2, 30)
    await asyncio.sleep(relay.store.schedule.lease + 1)
    assert len(device.requests) == 2
    device.heal()
    await rig.nothing_owed()
    assert len(device.pushes) == 1


async def test_a_cancellation_that_the_client_swallows_still_ends_the_call():
    class Forgetful:
        async def ping(self):
            try:
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                return True

    call = asyncio.create_task(Database(Forgetful(), "pombo", "").call("ping"))
    await asyncio.sleep(0)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
