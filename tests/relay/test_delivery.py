"""From a message to the emulated devices, on real Redis."""

import asyncio
import itertools
import time

from coincurve import PrivateKey

from pombo_client.testing.emulators import ALWAYS, Stall
from pombo_push.relay import inbox, window
from tests.support import eventually
from tests.support.messages import TAG, now_ms, sealed, wake

KINDS = ("webpush", "fcm", "apns")


def types(device):
    return [push.payload["channelType"] for push in device.pushes]


async def test_a_wake_reaches_each_kind_of_device_under_its_tag_and_no_other(rig):
    await rig.start()
    ours = [device for kind in KINDS for device in await rig.devices(kind, 3)]
    others = [device for kind in KINDS for device in await rig.devices(kind, 1, tag="0x40")]
    before = now_ms()
    await rig.wake(channel_type="private")
    for device in ours:
        [push] = device.pushes
        assert [push.payload[name] for name in ("type", "tag", "channelType")] == ["wake", TAG, "private"]
        assert before <= int(push.payload["timestamp"]) <= now_ms()
    assert not any(device.requests for device in others)
    assert await rig.states(time.time()) == {"accepting": 9, "new": 3}


async def test_the_same_proof_pushes_again_and_only_the_same_bytes_do_not(rig):
    relay = await rig.start()
    [device] = await rig.devices("webpush", 1)
    at = now_ms()
    first, second = wake(at=at), wake(at=at)
    for message, outcome in ((first, "wake"), (second, "wake"), (first, "duplicate")):
        assert await relay.ingest([message]) == {outcome: 1}
        await rig.settled()
    assert len(device.pushes) == 2


async def test_a_burst_merges_into_one_trailing_fan_out_in_each_lane(rig):
    relay = await rig.start(WAKE_RATE_PER_MINUTE="40")
    [device] = await rig.devices("webpush", 1)
    await rig.wake()
    burst = [wake(channel_type=kind) for kind in ["public", "keys"] * 15 + ["private", "keys"]]
    assert await relay.ingest(burst) == {"wake": 32}
    await rig.settled()
    assert sorted(types(device)) == ["keys", "private", "public"]
    first, trailing = (
        push.payload["timestamp"] for push in device.pushes if push.payload["channelType"] != "keys"
    )
    assert trailing - first > 1000  # 1,500 ms in Redis; each stamp is taken a moment after that.


async def test_a_wake_finds_the_devices_that_registered_just_before_it(rig):
    relay = await rig.start()
    devices = [rig.emulators.device("apns") for _ in range(700)]
    for message in [*map(rig.sealed, devices), wake()]:
        relay.view.intake.receive(message)
    await rig.settled()
    assert {len(device.pushes) for device in devices} == {1}


async def test_a_wake_overtakes_a_flood_and_comes_again_for_the_devices_that_it_passed(rig, monkeypatch):
    monkeypatch.setattr(inbox, "PATIENCE", 10)
    relay = await rig.start()
    [early], [elsewhere] = await rig.devices("apns", 1), await rig.devices("apns", 1, tag="0x40")
    late, junk = rig.emulators.device("apns"), sealed(PrivateKey().public_key, {"fcmToken": "junk"})
    for message in [*[junk] * 10_000, rig.sealed(late), wake(), wake("0x40")]:
        relay.view.intake.receive(message)
    await eventually(lambda: relay.activity.messages["wake"] == 2)
    assert relay.activity.messages["cannot_open"] < 10_000
    await rig.settled()
    assert (len(late.pushes), len(elsewhere.pushes), relay.activity.messages["wake"]) == (1, 1, 2)
    assert early.pushes


async def test_a_flood_beyond_the_inbox_is_counted_and_costs_no_wake(rig, monkeypatch):
    monkeypatch.setattr(inbox, "MAX_BYTES", 20_000)
    relay = await rig.start()
    [device] = await rig.devices("apns", 1)
    junk = sealed(PrivateKey().public_key, {"fcmToken": "x" * 900})
    for message in [*[junk] * 100, wake()]:
        relay.view.intake.receive(message)
    await rig.settled()
    counts = relay.activity.messages
    assert (len(device.pushes), counts["flooded"] + counts["cannot_open"]) == (1, 100)
    assert counts["cannot_open"] <= 20


async def test_every_spelling_of_a_subscription_gets_one_push(rig):
    await rig.start()
    device = rig.emulators.device("webpush")
    keys = device.subscription["keys"]
    standard = {
        name: key.replace("-", "+").replace("_", "/") + "=" * (-len(key) % 4) for name, key in keys.items()
    }
    await rig.register(device, {**device.subscription, "keys": standard, "expirationTime": 1_900_000_000_000})
    await rig.wake()
    assert (await rig.stored(), len(device.pushes)) == (1, 1)


async def test_unregistering_and_replaying_it(rig):
    relay = await rig.start()
    device, at = rig.emulators.device("fcm"), now_ms()
    leave = rig.sealed(device, kind="unregistration", at=at + 1)
    await relay.ingest([rig.sealed(device, at=at), rig.sealed(device, "0x40", at=at)])
    assert await relay.ingest([leave]) == {"unregistration": 1}
    await rig.wake()
    assert (device.requests, await rig.stored()) == ([], 1)

    await relay.ingest([rig.sealed(device, at=at + 2)])
    assert await relay.ingest([leave, leave + b" "]) == {"duplicate": 1, "stale": 1}
    await rig.wake()
    assert len(device.pushes) == 1


async def test_a_device_of_a_provider_that_is_not_set_up_is_kept_for_later(rig):
    first = await rig.start(FCM_SERVICE_ACCOUNT="")
    [device] = await rig.devices("fcm", 1)
    await rig.wake()
    assert (await rig.http("/readyz"))[1] == {
        "ready": True,
        "reason": None,
        "problems": ["fcm: not_configured"],
    }
    await rig.stop(first)
    await rig.start()
    await rig.wake()
    assert len(device.pushes) == 1


async def test_a_long_channel_type_never_reaches_a_service(rig):
    await rig.start()
    [device] = await rig.devices("fcm", 1)
    await rig.wake(channel_type="x" * 5000)
    assert (types(device), await rig.stored()) == (["unknown"], 1)


async def test_a_stalled_service_delays_no_other_nor_the_next_wake(rig, monkeypatch):
    monkeypatch.setattr(window, "PAGE", 10)
    monkeypatch.setattr(window, "PER_SERVICE", 20)
    await rig.start()
    stalled = await rig.devices("apns", 200)
    healthy = [*await rig.devices("webpush", 30), *await rig.devices("fcm", 30)]
    rig.emulators.apns.script(Stall(), times=ALWAYS)
    for _ in range(3):
        await rig.wake(settle=False)
        await asyncio.gather(*(device.next_push(30) for device in healthy))
    assert not rig.emulators.apns.pushes
    rig.emulators.apns.heal()
    await rig.nothing_owed()
    assert all(1 <= len(device.pushes) <= 2 for device in stalled)


async def test_one_stalled_device_holds_back_no_other_at_its_service(rig):
    await rig.start()
    stuck, other = await rig.devices("webpush", 2)
    stuck.script(Stall(), times=ALWAYS)
    for _ in range(6):
        await rig.wake(settle=False)
        await other.next_push(8)
    stuck.heal()


async def test_20_000_wakes_during_a_stall_leave_nothing_behind(rig, redis_server):
    relay = await rig.start(WAKE_RATE_PER_MINUTE="600")
    devices = await rig.devices("apns", 100)
    await rig.wake()
    rig.emulators.apns.script(Stall(), times=ALWAYS)
    at = now_ms()
    assert await relay.ingest(wake(at=at) for _ in range(20_000)) == {"wake": 20_000}
    assert relay.view.dispatcher.pushes_under_way <= window.PER_SERVICE
    assert (await rig.backlog()).pending <= 1
    last_wake = time.time()
    await rig.wake(settle=False)
    rig.emulators.apns.heal()
    await rig.nothing_owed()
    assert all(device.pushes[-1].request.at >= last_wake for device in devices)
    assert relay.activity.wakes["merged"] > 19_000
    assert redis_server.client.xlen("{pombo}:jobs:apns") == 0
    assert (
        redis_server.client.exists(*(f"{{pombo}}:{name}" for name in ("pending", "running", "newest", "due")))
        == 0
    )


async def test_a_huge_tag_is_read_in_pages_within_the_window(rig, monkeypatch):
    monkeypatch.setattr(window, "PAGE", 20)
    monkeypatch.setattr(window, "PER_SERVICE", 60)
    relay = await rig.start()
    devices = await rig.devices("fcm", 600)
    rig.emulators.fcm.script(Stall(), times=ALWAYS)
    await rig.wake(settle=False)
    await eventually(lambda: len(rig.emulators.fcm.requests) > 40)
    await asyncio.sleep(0.2)
    assert relay.view.dispatcher.pushes_under_way < 80
    rig.emulators.fcm.heal()
    await rig.settled()
    assert [len(device.pushes) for device in devices] == list(itertools.repeat(1, 600))


async def test_registrations_expire(rig):
    first = await rig.start()
    await rig.devices("fcm", 3)
    await rig.stop(first)
    in_200_days = lambda: time.time() + 200 * 86400  # noqa: E731
    forever = await rig.start(now=in_200_days, REGISTRATION_TTL_DAYS="0")
    await asyncio.sleep(0.2)
    assert await rig.stored() == 3
    await rig.stop(forever)
    relay = await rig.start(now=in_200_days)
    await eventually(lambda: relay.activity.devices["expired"] == 3)
    assert await rig.stored() == 0


async def test_a_relay_stops_at_any_moment_after_its_start(rig):
    for turns in range(25):
        relay = await rig.start()
        relay.view.intake.receive(wake())
        for _ in range(turns):
            await asyncio.sleep(0)
        async with asyncio.timeout(30):
            await rig.stop(relay)
        assert relay.activity.messages == {"wake": 1}
