import asyncio
import os
import random
import time

import pytest

from pombo_push.protocol.messages import ChannelType, Payload
from pombo_push.protocol.subscription import ApnsToken, FcmToken
from pombo_push.store.records import History
from pombo_push.store.schedule import LaneWakes, Settlement, Woke
from tests.support import eventually
from tests.support.messages import TAG

PUBLIC, PRIVATE, KEYS = ChannelType.PUBLIC, ChannelType.PRIVATE, ChannelType.KEYS
PAYLOAD = Payload(TAG, PRIVATE, 1234)


@pytest.fixture
async def schedule(store):
    await store.registry.write([store.registry.row(TAG, FcmToken(name), History(1, 1)) for name in "ab"])
    return store.schedule


async def wake(schedule, channel_type=PUBLIC, fingerprint=None, tag=TAG):
    wakes = [(fingerprint or os.urandom(16), channel_type)]
    return (await schedule.wake([LaneWakes(tag, channel_type.lane, 0, wakes)])).results[0]


async def take(schedule, relay="one", service="fcm"):
    return await schedule.next_job(service, relay, 0.002)


async def begun(schedule, relay="one", interval=0):
    job = await take(schedule, relay)
    await schedule.begin(job, interval)
    return job


async def test_wakes_merge_until_the_fan_out_begins_and_the_last_type_stands(schedule):
    assert [await wake(schedule), await wake(schedule, KEYS)] == [Woke.FAN_OUT, Woke.FAN_OUT]
    job = await take(schedule)
    assert await wake(schedule, PRIVATE) is Woke.MERGED
    assert (await schedule.begin(job, 0))[0] is PRIVATE
    assert (await schedule.begin(await take(schedule), 0))[0] is KEYS
    assert await take(schedule) is None
    assert await wake(schedule) is Woke.FAN_OUT
    assert await schedule.fan_outs_today() == 3


async def test_only_the_same_bytes_are_a_duplicate(schedule):
    results = [await wake(schedule, fingerprint=each) for each in (b"x", b"x", b"y")]
    assert results == [Woke.FAN_OUT, Woke.DUPLICATE, Woke.MERGED]
    assert await wake(schedule, tag="0x00") is Woke.NO_DEVICES


async def test_a_trailing_fan_out_waits_for_the_interval(schedule):
    await wake(schedule)
    before = time.monotonic()
    await begun(schedule, interval=0.3)
    await wake(schedule)

    async def released():
        await schedule.tick("one", [])
        return await take(schedule)

    await eventually(released)
    assert time.monotonic() - before >= 0.298


async def test_each_service_gets_its_own_job(schedule, store):
    await store.registry.write([store.registry.row(TAG, ApnsToken("ab"), History(1, 1))])
    await wake(schedule)
    assert [(await take(schedule, service=name)).shelf.service for name in ("apns", "fcm")] == ["apns", "fcm"]


@pytest.mark.parametrize("had_begun", [False, True])
async def test_a_dead_relays_job_is_taken_over_and_a_live_ones_is_not(schedule, had_begun):
    schedule.lease = 0.3
    await wake(schedule, PRIVATE)
    job = await (begun(schedule) if had_begun else take(schedule))
    await asyncio.sleep(0.35)
    await schedule.tick("one", [job])
    assert await take(schedule, "two") is None
    await asyncio.sleep(0.35)
    await schedule.tick("two", [])
    assert await schedule.begin(job, 0) is None
    assert (await schedule.begin(await take(schedule, "two"), 0))[0] is PRIVATE


async def test_leaving_hands_work_back_at_once(schedule):
    await wake(schedule)
    await schedule.tick("one", [await begun(schedule)])
    await schedule.leave("one")
    assert (await schedule.backlog()).relays == 0
    assert await take(schedule, "two") is not None


async def test_retries_outlive_a_relay_and_yield_to_a_newer_wake(schedule, store):
    schedule.lease = 0.1
    await wake(schedule)
    job = await begun(schedule)
    page = (await store.registry.page(job.shelf, 0)).devices
    failed = Settlement(retries=[(page[0], 0, 3), (page[1], 600, 1)])
    await schedule.settle(job, PAYLOAD, page, failed, 1)
    _, payload, devices = await schedule.take_retries("fcm", 10)
    assert (payload, [(device.id, device.attempts) for device in devices]) == (PAYLOAD, [(page[0].id, 3)])

    lease, _, again = await eventually(lambda: schedule.take_retries("fcm", 10))
    assert again == devices

    await wake(schedule)
    await begun(schedule)
    for late in (job, lease):
        await schedule.settle(late, PAYLOAD, page, failed, 1)
    assert (await schedule.backlog()).retries == 0


async def test_a_registration_during_the_push_outranks_its_verdict(schedule, store):
    await wake(schedule)
    job = await begun(schedule)
    page = (await store.registry.page(job.shelf, 0)).devices
    await store.registry.write([store.registry.row(TAG, page[0].subscription, History(1, 1))])
    assert (
        await schedule.settle(job, PAYLOAD, page, Settlement(removals=[(device, None) for device in page]), 1)
        == 1
    )
    assert [device.id for device in (await store.registry.page(job.shelf, 0)).devices] == [page[0].id]


@pytest.mark.parametrize("seed", range(8))
async def test_under_any_order_of_events_a_fan_out_begins_after_the_last_wake_and_finishes(
    schedule, seed, redis_server
):
    rng, taken, running = random.Random(seed), [], []
    last_wake, answered = {}, {}

    async def step(action, clock):
        if action == "wake":
            channel_type = rng.choice([PUBLIC, PRIVATE, KEYS])
            await wake(schedule, channel_type)
            last_wake[channel_type.lane] = (clock, channel_type)
        elif action == "take" and (job := await take(schedule)):
            taken.append(job)
        elif action == "begin" and taken:
            job = taken.pop(rng.randrange(len(taken)))
            running.append((job, clock, (await schedule.begin(job, 0))[0]))
        elif action == "finish" and running:
            job, *fan_out = running.pop(rng.randrange(len(running)))
            await schedule.finish(job)
            answered[job.lane] = max(answered.get(job.lane, (-1,)), tuple(fan_out))
        elif action == "crash":
            await schedule.leave("one")
            taken.clear()
            running.clear()

    actions = rng.choices(["wake", "take", "begin", "finish", "crash"], [4, 3, 3, 2, 1], k=80)
    for clock, action in enumerate(actions + ["take", "begin", "finish"] * 10):
        await step(action, clock)
        assert redis_server.client.xlen("{pombo}:jobs:fcm") <= len(running) + 2
    for lane, (clock, channel_type) in last_wake.items():
        assert answered[lane][0] > clock
        assert answered[lane][1] is channel_type
    assert (await schedule.backlog())[1:3] == (0, 0)
