from itertools import groupby, pairwise

import pytest

from pombo_client.testing.emulators import ALWAYS
from pombo_push.protocol.messages import ChannelType, Payload
from pombo_push.protocol.subscription import ApnsToken
from pombo_push.providers.hosts import WebPushHosts
from tests.support.providers import delivered, providers_for, push, reasons


@pytest.mark.parametrize(
    ("setting", "channel_type", "push_type", "priority"),
    [
        ("alert", "private", "alert", "10"),
        ("alert", "keys", "background", "5"),
        ("background", "public", "background", "5"),
    ],
)
async def test_the_form_of_a_push(emulators, clock, setting, channel_type, push_type, priority):
    device = emulators.device("apns")
    async with providers_for(emulators, apns_push_type=setting) as providers:
        await delivered(providers, device, payload=Payload("0x3f", ChannelType(channel_type), 7))
    headers, payload = device.pushes[0].request.headers, device.pushes[0].payload
    assert (headers["apns-push-type"], headers["apns-priority"]) == (push_type, priority)
    assert int(headers["apns-expiration"]) == int(clock.now) + 86400
    assert payload.pop("aps").get("mutable-content") == (1 if push_type == "alert" else None)
    assert payload == {"type": "wake", "tag": "0x3f", "channelType": channel_type, "timestamp": 7}


async def test_the_single_first_stream_is_respected_and_opens_no_more_connections(emulators, providers):
    await delivered(providers, *(emulators.device("apns") for _ in range(300)))
    [connection] = emulators.apns.connections
    assert connection.overruns == 0
    assert connection.peak_streams > 1


async def test_a_gone_token_comes_with_its_time(emulators, providers, clock):
    (device := emulators.device("apns")).uninstall()
    [outcome] = await push(providers, device)
    assert (outcome.verdict, outcome.gone_at_ms) == ("delete", int(clock.now * 1000))


async def test_junk_tokens_cannot_close_the_proven_devices_connection(emulators, providers):
    emulators.apns.max_errors = 5
    known = [emulators.device("apns") for _ in range(10)]
    junk = [ApnsToken(f"{number:064x}") for number in range(10)]
    for _ in range(3):
        outcomes = await push(providers, *junk, *known, proven=[False] * 10 + [True] * 10)
        assert reasons(outcomes[:10]) == {"suspect bad_device_token"}
        assert reasons(outcomes[10:]) == {"ok accepted"}
    assert len({request.connection for device in known for request in device.requests}) == 1
    assert len(emulators.apns.connections) > 2


async def test_web_push_to_apples_host_never_shares_a_connection(emulators):
    web = await emulators.add_webpush("apple")
    async with providers_for(
        emulators, apns_url=web.url, hosts=WebPushHosts.parse(web.authority)
    ) as providers:
        await push(providers, web.device(), emulators.device("apns"))
    assert len({request.connection for request in web.requests}) == 2


async def test_a_connections_token_changes_every_20_to_60_minutes(emulators, providers, clock):
    device = emulators.device("apns")
    await delivered(providers, device)
    clock.now += 45 * 60
    for minute in range(180):
        await delivered(providers, device)
        if minute % 43 == 1:  # A connection that is seldom used meets each token late in its life.
            await delivered(providers, device, proven=False)
        clock.now += 60
    for connection in emulators.apns.connections:
        requests = [request for request in device.requests if request.connection is connection]
        changes = [next(run).at for _, run in groupby(requests, lambda r: r.headers["authorization"])]
        assert all(later - earlier >= 20 * 60 for earlier, later in pairwise(changes))
    assert all(20 * 60 <= b - a <= 60 * 60 for a, b in pairwise(emulators.apns.tokens.values()))
    assert device.requests[0].connection is device.requests[-1].connection


async def test_a_connection_too_young_for_the_next_token_is_replaced(emulators, providers, clock):
    device = emulators.device("apns")
    await delivered(providers, device)
    for minutes in (44, 2):
        clock.now += minutes * 60
        await delivered(providers, device, proven=False)
    assert [request.connection.number for request in device.requests] == [1, 2, 3]


async def test_a_burst_of_expired_tokens_causes_one_renewal_and_one_connection(emulators, providers):
    devices = [emulators.device("apns") for _ in range(80)]
    await delivered(providers, *devices)
    emulators.apns.expire_tokens()
    assert reasons(await push(providers, *devices)) == {"reauth expired_provider_token"}
    await delivered(providers, *devices)
    assert (len(emulators.apns.tokens), len(emulators.apns.connections)) == (2, 2)


async def test_queued_pushes_never_carry_the_expired_token_to_a_new_connection(emulators, providers):
    emulators.apns.limit_streams(10)
    devices = [emulators.device("apns") for _ in range(50)]
    await delivered(providers, *devices)
    emulators.apns.expire_tokens()
    outcomes = await push(providers, *devices)
    assert [outcome.verdict for outcome in outcomes] == ["reauth"] * 10 + ["ok"] * 40


async def test_tokens_that_always_expire_are_the_operators_fault_and_cause_no_storm(emulators, providers):
    device = emulators.device("apns")
    emulators.apns.fail(403, "ExpiredProviderToken", times=ALWAYS)
    assert [(await push(providers, device))[0].verdict for _ in range(5)] == ["reauth", *["config"] * 4]
    assert len(emulators.apns.connections) == 2


@pytest.mark.parametrize(
    ("status", "reason", "connections"),
    [
        (400, "IdleTimeout", 2),
        (403, "UnrelatedKeyIdInToken", 2),
        (503, "Shutdown", 2),
        (429, "TooManyProviderTokenUpdates", 1),
        (429, "TooManyRequests", 1),
    ],
)
async def test_which_errors_replace_the_connection(emulators, providers, status, reason, connections):
    (device := emulators.device("apns")).fail(status, reason)
    await push(providers, device)
    await delivered(providers, device)
    assert len(emulators.apns.connections) == connections
    assert len({request.headers["authorization"] for request in device.requests}) == 1


async def test_apns_needs_http2(emulators):
    old = await emulators.add_webpush(http2=False)
    async with providers_for(emulators, apns_url=old.url) as providers:
        assert reasons(await push(providers, emulators.device("apns"))) == {"config no_http2"}
