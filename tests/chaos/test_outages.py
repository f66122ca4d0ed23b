"""One Redis server that is down, frozen, full or wiped."""

import asyncio
from contextlib import contextmanager

import pytest

from pombo_client.testing.emulators import ALWAYS, Stall
from pombo_push.store import database
from tests.support import eventually
from tests.support.messages import wake
from tests.support.redis_servers import RedisServer


@contextmanager
def down(server):
    server.kill()
    yield
    server.start()


@contextmanager
def full(server):
    server.client.config_set("maxmemory", 1)
    yield
    server.client.config_set("maxmemory", 0)


async def not_ready(rig):
    status, body = await rig.http("/readyz")
    return status == 503 and body["reason"]


@pytest.mark.parametrize(
    ("outage", "reason"),
    [(down, "does not answer"), (RedisServer.frozen, "does not answer"), (full, "Redis is full")],
    ids=["down", "frozen", "full"],
)
async def test_the_relay_holds_what_comes_and_catches_up(rig, redis_server, monkeypatch, outage, reason):
    relay = await rig.start()
    [known] = await rig.devices("webpush", 1)
    newcomer = rig.emulators.device("webpush")

    with outage(redis_server), monkeypatch.context() as patch:
        patch.setattr(database, "DEADLINE_SECONDS", 0.5)
        relay.view.intake.receive(rig.sealed(newcomer))
        relay.view.intake.receive(wake())
        assert reason in await eventually(lambda: not_ready(rig), 30)
        assert (await rig.http("/healthz"))[0] == 200
        assert "pombo_push_held_registrations 1.0" in (await rig.http("/metrics"))[1]
        status, body = await rig.http("/admin/ingest", "POST", data=wake(channel_type="keys"))
        assert (status, reason in body["error"]) == (503, True)

    for device in (known, newcomer):
        await eventually(
            lambda d=device: {p.payload["channelType"] for p in d.pushes} == {"public", "keys"}, 30
        )
    assert (await rig.http("/readyz"))[0] == 200


async def test_a_relay_may_start_before_its_redis(rig, redis_server):
    with down(redis_server):
        relay = await rig.start()
        assert await not_ready(rig) == "Redis does not answer"
        device = rig.emulators.device("webpush")
        relay.view.intake.receive(rig.sealed(device))
        relay.view.intake.receive(wake())
    await device.next_push(30)
    assert (await rig.http("/readyz"))[0] == 200


async def test_a_retry_that_is_owed_survives_a_restart_of_redis_and_of_the_relay(rig, redis_server):
    await rig.start(pace=1)
    [device] = await rig.devices("webpush", 1)
    device.fail(503, retry_after=2)
    await rig.wake()
    await rig.stop(rig.relay)
    with down(redis_server):
        await rig.start()
    await device.next_push(60)


async def test_recent_registrations_are_written_again_to_a_redis_that_came_back_empty(rig, redis_server):
    await rig.start()
    [device] = await rig.devices("webpush", 1)
    redis_server.client.flushall()
    await eventually(rig.stored)
    await rig.wake()
    await device.next_push(30)


async def test_a_fan_out_that_spans_a_restart_of_redis_skips_nobody(rig, redis_server, monkeypatch):
    """The restarted server hashes with another seed, so the fan-out's cursor means nothing to it."""
    monkeypatch.setattr("pombo_push.relay.window.PAGE", 20)
    monkeypatch.setattr("pombo_push.relay.window.PER_SERVICE", 40)
    await rig.start()
    devices = await rig.devices("apns", 200)
    rig.emulators.apns.script(Stall(), times=ALWAYS, after=60)
    await rig.wake(settle=False)
    await eventually(lambda: len(rig.emulators.apns.requests) > 70, 30)
    with down(redis_server):  # Blocks the loop, so no command of the relay sees the server go.
        pass
    await asyncio.sleep(0.1)
    rig.emulators.apns.heal()
    await eventually(lambda: all(device.pushes for device in devices), 30)
