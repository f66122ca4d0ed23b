"""Real `pombo-push run` processes: several as one, kill -9 and SIGTERM."""

import asyncio
import signal
import time

import psutil
import pytest
from coincurve import PrivateKey

from pombo_client.testing.emulators import ALWAYS, Stall
from pombo_push.protocol.tags import ALL_TAGS
from tests.support import eventually
from tests.support.fleet import Fleet, metrics
from tests.support.messages import sealed, wake
from tests.support.relays import Folder

STOP_SECONDS = 10
TAKEOVER_SECONDS = 20


@pytest.fixture
async def fleet(tmp_path, redis_server, emulators):
    async with Fleet(tmp_path, 2, emulators.settings() | {"REDIS_URL": redis_server.url}) as started:
        yield started


async def one_device_each(fleet, emulators, tags):
    devices = {tag: emulators.device("webpush") for tag in tags}
    await fleet[0].ingest(*(sealed(fleet.key.public_key, device, tag) for tag, device in devices.items()))
    return devices


async def total(fleet, name):
    return sum([(await metrics(relay))[name] for relay in fleet])


async def test_relays_act_once_on_what_both_receive_and_share_the_work(fleet, emulators):
    device = emulators.device("webpush")
    await fleet.publisher.publish(sealed(fleet.key.public_key, device, ALL_TAGS[-1]), PrivateKey(), 30)
    devices = await one_device_each(fleet, emulators, ALL_TAGS[:60])
    for tag, woken in devices.items():
        await fleet.publisher.publish(wake(tag), PrivateKey(), 30)
        await woken.next_push(30)

    async def settled():
        duplicates = await total(fleet, 'messages_total{outcome="duplicate"}')
        return duplicates == len(devices) + 1 and not await total(fleet, "running_jobs")

    await eventually(settled)
    assert await total(fleet, 'messages_total{outcome="wake"}') == len(devices)
    assert await total(fleet, 'messages_total{outcome="registration"}') == len(devices) + 1
    assert [len(device.pushes) for device in devices.values()] == [1] * len(devices)
    assert all([(await metrics(relay))["wake_to_push_seconds_count"] for relay in fleet])


async def test_the_work_of_a_killed_relay_is_taken_over(fleet, emulators):
    [(tag, device)] = (await one_device_each(fleet, emulators, ALL_TAGS[:1])).items()
    device.script(Stall())
    await fleet[0].ingest(wake(tag))
    await eventually(lambda: device.requests, 30)
    [sender] = [relay for relay in fleet if (await metrics(relay))["pushes_under_way"]]
    await sender.stop(signal.SIGKILL)
    await device.next_push(TAKEOVER_SECONDS)


async def test_a_rolling_restart_misses_nothing(fleet, emulators):
    """No tag is woken twice, so no wake can stand in for another."""
    devices = await one_device_each(fleet, emulators, ALL_TAGS)
    lanes = [(tag, channel_type) for channel_type in ("public", "keys") for tag in ALL_TAGS]

    async def restart():
        for relay in fleet:
            assert await relay.stop() == 0
            await relay.start(wait=False)
            await fleet.linked()

    restarting, sent = asyncio.create_task(restart()), []
    while not restarting.done() and lanes:
        sent.append(lanes.pop())
        await fleet.publisher.publish(wake(*sent[-1]), PrivateKey(), 30)
        await asyncio.sleep(0.02)
    await restarting

    def missed():
        return [
            lane for lane in sent if all(p.payload["channelType"] != lane[1] for p in devices[lane[0]].pushes)
        ]

    await eventually(lambda: not missed(), 30)


@pytest.fixture
async def stalled(tmp_path, redis_server, emulators):
    """A relay whose one push is stalled, and that push's device."""
    async with Folder(tmp_path / "relay", emulators.settings() | {"REDIS_URL": redis_server.url}) as relay:
        device = emulators.device("webpush")
        await relay.register(device)
        device.script(Stall(), times=ALWAYS)
        await relay.ingest(wake())
        await eventually(lambda: device.requests, 30)
        yield relay, device


async def stops_in_time(relay):
    started = time.monotonic()
    assert await relay.stop() == 0
    assert time.monotonic() - started < STOP_SECONDS


async def test_sigterm_hands_back_a_stalled_fan_out(stalled, redis_server):
    relay, device = stalled
    await stops_in_time(relay)
    assert (redis_server.client.hlen("{pombo}:pending"), redis_server.client.hlen("{pombo}:running")) == (
        1,
        0,
    )
    device.heal()
    await relay.start(wait=False)
    await device.next_push(30)


async def test_sigterm_ends_a_relay_whose_redis_is_frozen_too(stalled, redis_server):
    relay, _ = stalled
    with redis_server.frozen():
        await stops_in_time(relay)
    # It could hand nothing back, so the job waits for a takeover; unless its last request got through.
    assert redis_server.client.hlen("{pombo}:pending") + redis_server.client.hlen("{pombo}:running") == 1


async def test_the_private_redis_ends_after_kill_9_and_keeps_the_devices(folder, emulators):
    await folder.start()
    device = emulators.device("webpush")
    await folder.register(device)
    children = psutil.Process(folder.process.pid).children(recursive=True)
    assert any("-server" in child.name() for child in children)
    await folder.stop(signal.SIGKILL)
    await eventually(lambda: all(map(has_ended, children)))

    await folder.start(wait=False)
    await eventually(folder.ready, 60)
    await folder.ingest(wake())
    await device.next_push(30)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
