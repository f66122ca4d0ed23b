"""What the relay does about each kind of reply, and what it never does."""

import json
import time

import pytest

from pombo_client.testing.emulators import ALWAYS, BAD_TOKEN, Emulators, Reply, Reset
from pombo_push.providers.credentials import VapidKey
from pombo_push.relay import policy
from tests.support import eventually


class Clock:
    """The real clock, plus the time that the test skips."""

    skipped = 0

    def __call__(self):
        return time.time() + self.skipped

    time = __call__


@pytest.fixture
def clock(monkeypatch):
    made = Clock()
    monkeypatch.setattr("aioapns.connection.time", made)
    return made


@pytest.fixture
async def emulators(clock):
    async with Emulators(clock) as started:
        yield started


@pytest.mark.parametrize("kind", ["webpush", "fcm", "apns"])
async def test_a_gone_device_is_removed_and_its_neighbour_stays(rig, kind):
    await rig.start()
    gone, live = await rig.devices(kind, 2)
    time.sleep(0.002)
    gone.uninstall()
    await rig.wake()
    await rig.wake()
    assert (len(gone.requests), len(live.pushes), await rig.stored()) == (1, 2, 1)


@pytest.mark.parametrize("ago", [5, 300], ids=["seconds ago", "minutes ago"])
async def test_apns_news_from_before_the_registration_removes_nobody(rig, ago):
    await rig.start()
    [device] = await rig.devices("apns", 1)
    device.gone_at = time.time() - ago
    await rig.wake()
    assert (device.requests[0].status, await rig.stored()) == (410, 1)


@pytest.mark.parametrize("kind", ["webpush", "fcm", "apns"])
async def test_passing_faults_are_retried_with_the_same_payload(rig, kind):
    await rig.start()
    [device] = await rig.devices(kind, 1)
    device.fail(500)
    device.fail(429)
    device.script(Reset())
    await rig.wake()
    await rig.nothing_owed()
    assert (len(device.requests), len(device.pushes)) == (4, 1)
    assert kind == "webpush" or len({request.body for request in device.requests}) == 1


async def test_retry_after_is_honoured(rig):
    await rig.start(pace=1)
    [device] = await rig.devices("webpush", 1)
    device.fail(429, retry_after=2)
    await rig.wake()
    await device.next_push(30)
    assert device.requests[1].at - device.requests[0].at >= 2


async def test_a_retry_survives_a_restart(rig):
    first = await rig.start(pace=1)
    [device] = await rig.devices("webpush", 1)
    device.fail(503, retry_after=2)
    await rig.wake(channel_type="private")
    await rig.stop(first)
    await rig.start()
    assert (await device.next_push(30)).payload["channelType"] == "private"


async def test_a_newer_wake_supersedes_a_retry_in_its_own_lane_only(rig):
    await rig.start(pace=1)
    [device] = await rig.devices("webpush", 1)
    device.fail(503, retry_after=600)
    await rig.wake()
    await rig.wake(channel_type="keys")
    assert (await rig.backlog()).retries == 1
    await rig.wake()
    assert ((await rig.backlog()).retries, len(device.pushes)) == (0, 2)


async def test_retries_end_and_remove_nobody(rig):
    relay = await rig.start(pace=0.0001)
    [device] = await rig.devices("webpush", 1)
    device.fail(500, times=ALWAYS)
    await rig.wake()
    await rig.nothing_owed()
    assert (len(device.requests), relay.activity.devices["gave_up"], await rig.stored()) == (
        policy.MAX_ATTEMPTS,
        1,
        1,
    )


async def test_a_stale_token_is_renewed_once_for_everyone(rig):
    await rig.start()
    devices = await rig.devices("fcm", 80)
    await rig.wake()
    rig.emulators.oauth.revoke_tokens()
    await rig.wake()
    await rig.nothing_owed()
    assert ({len(device.pushes) for device in devices}, len(rig.emulators.oauth.requests)) == ({2}, 2)


async def test_only_unregistered_deletes_at_fcm(rig):
    await rig.start()
    [device] = await rig.devices("fcm", 1)
    replies = [
        Reply(400, "INVALID_ARGUMENT", "Android message is too big"),
        Reply(404, body=b"Not Found"),
        Reply(404, "UNREGISTERED"),
    ]
    left = []
    for reply in replies:
        device.script(reply)
        await rig.wake()
        left.append(await rig.stored())
    assert (left, len(device.requests)) == ([1, 1, 0], 3)


async def test_a_413_is_neither_retried_nor_a_removal(rig):
    mozilla = await rig.emulators.add_webpush("mozilla")
    await rig.start()
    [device] = await rig.devices(mozilla, 1)
    device.fail(413, 104)
    await rig.wake()
    assert (len(device.requests), (await rig.backlog()).retries, await rig.stored()) == (1, 0, 1)


SUSPECTS = {
    "apns": (None, Reply(400, "BadDeviceToken")),
    "fcm": (None, Reply(400, "INVALID_ARGUMENT", BAD_TOKEN)),
    "apple": ("apple", Reply(400, "VapidPkHashMismatch")),
    "ntfy": ("ntfy", Reply(507, 50701)),
}


@pytest.mark.parametrize("name", SUSPECTS)
async def test_a_device_that_alone_keeps_failing_is_suspended_then_retired(rig, clock, name):
    flavour, reply = SUSPECTS[name]
    service = await rig.emulators.add_webpush(flavour) if flavour else name
    relay = await rig.start(now=clock)
    bad, *good = await rig.devices(service, 10)
    bad.script(reply, times=ALWAYS)
    for _ in range(20):
        await rig.wake()
    assert (len(bad.requests), await rig.states(clock())) == (1, {"accepting": 9, "suspended": 1})
    assert relay.activity.problems() == {}
    for suspension in policy.SUSPENSIONS:
        assert await rig.stored() == 10
        clock.skipped += suspension + 1
        await rig.wake()
    assert (len(bad.requests), await rig.stored()) == (5, 9)
    assert {len(device.pushes) for device in good} == {24}


@pytest.mark.parametrize("name", SUSPECTS)
async def test_when_all_fail_the_operator_is_told_and_nobody_is_held_back(rig, clock, name):
    flavour, reply = SUSPECTS[name]
    service = await rig.emulators.add_webpush(flavour) if flavour else getattr(rig.emulators, name)
    relay = await rig.start(now=clock)
    devices = await rig.devices(service, 30)
    await rig.wake()
    service.script(reply, times=ALWAYS)
    for _ in range(8):
        await rig.wake()
        clock.skipped += 86_401
    assert (await rig.stored(), len(relay.activity.problems())) == (30, 1)
    service.heal()
    await rig.wake()
    assert ({len(device.pushes) for device in devices}, relay.activity.problems()) == ({2}, {})
    assert await rig.states(clock()) == {"accepting": 30}


async def test_with_every_credential_wrong_for_an_hour_nobody_is_removed(rig, clock):
    emulators, apps_key = rig.emulators, VapidKey.generate().public_text
    origins = [await emulators.add_webpush(flavour) for flavour in ("chrome", "mozilla", "apple", "wns")]
    async with Emulators() as strangers:
        wrong_account = {
            **strangers.oauth.service_account,
            "token_uri": emulators.oauth.service_account["token_uri"],
        }
        await rig.start(now=clock, APNS_KEY=strangers.apns.key, FCM_SERVICE_ACCOUNT=json.dumps(wrong_account))
    await rig.register(*(origin.device(vapid_key=apps_key) for origin in origins for _ in range(3)))
    for kind in ("fcm", "apns"):
        await rig.devices(kind, 5)
    for _ in range(61):
        await rig.wake()
        clock.skipped += 60
    assert not any(service.pushes for service in emulators.services)
    assert await rig.stored() == 22
    status, body = await rig.http("/readyz")
    assert (status, sorted(problem.split(":")[0] for problem in body["problems"])) == (
        200,
        ["apns", "fcm", "other"],
    )
    metrics = (await rig.http("/metrics"))[1]
    assert 'pombo_push_service_problem{reason="invalid_provider_token",service="apns"} 1.0' in metrics
    assert 'pombo_push_service_problem{reason="oauth_invalid_grant",service="fcm"} 1.0' in metrics


async def test_an_outage_pauses_the_service_and_every_push_follows_it(rig):
    relay = await rig.start(pace=0.05)
    devices = await rig.devices("webpush", 40)
    await rig.wake()
    await rig.emulators.webpush.stop()
    await rig.wake()
    await eventually(lambda: relay.activity.pushes.total() > 40 * 5)
    assert relay.activity.services["other"].paused_until
    await rig.emulators.webpush.start()
    await rig.nothing_owed()
    assert ({len(device.pushes) for device in devices}, await rig.stored()) == ({2}, 40)


async def test_junk_registrations_cannot_pause_a_service(rig):
    relay = await rig.start(pace=1)
    [good] = await rig.devices("webpush", 1, tag="0x40")
    for junk in await rig.devices("webpush", 60):
        junk.fail(429, retry_after=600, times=ALWAYS)
    await rig.wake()
    await rig.wake("0x40")
    assert (len(good.pushes), relay.activity.services["other"].paused_until) == (1, 0)


async def test_attempts_at_a_host_that_never_resolves_stay_few(rig):
    relay = await rig.start(pace=1, WEBPUSH_HOSTS=f"nowhere.example,{rig.emulators.webpush.authority}")
    [good] = await rig.devices("webpush", 1)
    await rig.register({**good.subscription, "endpoint": "https://nowhere.example/x"})
    for _ in range(200):
        await rig.wake()
    assert (len(good.pushes), await rig.stored()) == (200, 2)
    assert 1 <= relay.activity.pushes.total() - 200 <= 12
