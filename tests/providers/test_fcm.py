import asyncio

import pytest

from pombo_client.testing.emulators import ALWAYS, Reply, Reset, Stall
from pombo_push.protocol.subscription import FcmToken
from pombo_push.providers import tokens
from tests.support import eventually
from tests.support.providers import delivered, push, reasons


@pytest.fixture
def no_hold(monkeypatch):
    monkeypatch.setattr(tokens, "FAILURE_HOLD_SECONDS", 0)


async def test_tokens_and_installation_ids_get_data_only(emulators, providers):
    devices = emulators.fcm.device(), emulators.fcm.device(installation=True)
    await delivered(providers, *devices)
    for device in devices:
        [received] = device.pushes
        assert received.payload == {
            "type": "wake",
            "tag": "0x3f",
            "channelType": "public",
            "timestamp": "1800000000000",
        }
        assert b"notification" not in received.request.body
        assert b"collapse" not in received.request.body


async def test_only_unregistered_removes(emulators, providers):
    devices = [emulators.device("fcm") for _ in range(3)]
    devices[0].fail(400, message="Message is too big")
    devices[1].fail(404, "NOT_FOUND")
    devices[2].uninstall()
    outcomes = await push(providers, *devices, FcmToken("junk"))
    assert [outcome.verdict for outcome in outcomes] == ["bug", "config", "delete", "suspect"]
    assert not any(outcome.whole_service for outcome in outcomes)


async def test_only_googles_own_errors_have_a_retry_floor(emulators, providers):
    device = emulators.device("fcm")
    device.fail(503)
    device.script(Reset())
    outcomes = await push(providers, device) + await push(providers, device) + await push(providers, device)
    assert [(outcome.reason, outcome.retry_after) for outcome in outcomes] == [
        ("service_unavailable", 10),
        ("connection_lost", None),
        ("accepted", None),
    ]
    assert len({request.body for request in device.requests}) == 1


async def test_a_burst_of_401s_causes_one_renewal(emulators, providers):
    devices = [emulators.device("fcm") for _ in range(80)]
    await delivered(providers, devices[0])
    for renewals in (2, 3):
        emulators.oauth.revoke_tokens()
        assert reasons(await push(providers, *devices)) == {"reauth unauthenticated"}
        await delivered(providers, *devices)
        assert len(emulators.oauth.requests) == renewals


async def test_a_late_401_for_the_old_token_leaves_the_new_one_alone(emulators, providers):
    late, prompt = emulators.device("fcm"), emulators.device("fcm")
    late.script(Stall())
    waiting = asyncio.create_task(push(providers, late))
    await eventually(lambda: late.requests)
    emulators.oauth.revoke_tokens()
    await push(providers, prompt)
    await delivered(providers, prompt)
    late.heal()
    assert reasons(await waiting) == {"reauth unauthenticated"}
    await delivered(providers, late)
    assert len(emulators.oauth.requests) == 2


async def test_renewing_in_vain_is_the_operators_fault_and_is_paced(emulators, providers, clock):
    device = emulators.device("fcm")
    emulators.fcm.fail(401, "UNAUTHENTICATED", times=ALWAYS)
    assert [(await push(providers, device))[0].verdict for _ in range(4)] == ["reauth", *["config"] * 3]
    assert len(emulators.oauth.requests) == 2
    clock.now += 61
    assert reasons(await push(providers, device)) == {"reauth unauthenticated"}
    emulators.fcm.heal()
    await delivered(providers, device)


async def test_an_ageing_token_serves_while_the_next_is_fetched(emulators, providers, clock):
    device = emulators.device("fcm")
    await delivered(providers, device)
    clock.now += 52 * 60
    emulators.oauth.script(Stall())
    await delivered(providers, device)
    await eventually(lambda: len(emulators.oauth.requests) == 2)
    emulators.oauth.heal()
    clock.now += 10 * 60
    await delivered(providers, device)
    assert len(emulators.oauth.requests) == 2
    clock.now += 9 * 3600
    await delivered(providers, device)


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (Reply(400, "invalid_grant"), "config oauth_invalid_grant"),
        (Reply(503), "retry oauth_unavailable"),
        (Reset(), "retry oauth_unavailable"),
        (Reply(200, body=b"<html>"), "retry oauth_unavailable"),
        (Reply(200, body=b'{"access_token": "secret\\n"}'), "retry oauth_unavailable"),
    ],
)
async def test_without_a_token_the_whole_service_waits(emulators, providers, no_hold, step, expected):
    device = emulators.device("fcm")
    emulators.oauth.script(step)
    [outcome] = await push(providers, device)
    assert (reasons([outcome]), outcome.whole_service) == ({expected}, True)
    assert "secret" not in outcome.answer
    await delivered(providers, device)


async def test_a_failed_renewal_is_not_repeated_at_once(emulators, providers, monkeypatch):
    monkeypatch.setattr(tokens, "FAILURE_HOLD_SECONDS", 600)
    emulators.oauth.fail(503)
    for _ in range(3):
        assert reasons(await push(providers, emulators.device("fcm"))) == {"retry oauth_unavailable"}
    assert len(emulators.oauth.requests) == 1


async def test_cancelling_one_page_leaves_the_renewal_to_the_others(emulators, providers):
    emulators.oauth.script(Stall())
    first, second = (asyncio.create_task(delivered(providers, emulators.device("fcm"))) for _ in range(2))
    await eventually(lambda: emulators.oauth.requests)
    first.cancel()
    emulators.oauth.heal()
    await second
    assert len(emulators.fcm.requests) == 1
