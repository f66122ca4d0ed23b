import asyncio
import random
from dataclasses import replace

import uvloop

from pombo_client.testing.emulators import Emulators
from pombo_push.providers.credentials import ApnsKey, VapidKey
from pombo_push.providers.outcome import ACCEPTED
from tests.support.providers import config_for, delivered, providers_for, push, reasons


async def test_a_mixed_page_keeps_its_order(emulators):
    services = [emulators.webpush, await emulators.add_webpush("wns"), emulators.fcm, emulators.apns]
    chance = random.Random(1)
    devices = [chance.choice(services).device() for _ in range(100)]
    for device in chance.sample(devices, 30):
        device.uninstall()
    async with providers_for(emulators) as providers:
        outcomes = await push(providers, *devices, proven=[chance.random() < 0.5 for _ in devices])
        assert await push(providers) == []
    assert [o.verdict for o in outcomes] == ["delete" if d.gone_at else "ok" for d in devices]
    assert {len(device.requests) for device in devices} == {1}


def test_on_uvloop_and_leaving_no_task():
    async def run():
        async with Emulators() as emulators:
            services = [emulators.webpush, await emulators.add_webpush("wns"), emulators.fcm, emulators.apns]
            async with providers_for(emulators) as providers:
                await delivered(providers, *(service.device() for service in services for _ in range(40)))
            return [task for task in asyncio.all_tasks() if "pombo_push" in repr(task)]

    assert uvloop.run(run()) == []


async def test_a_provider_that_is_not_set_up(emulators):
    async with providers_for(emulators, fcm=None, apns=None) as providers:
        outcomes = await push(providers, emulators.device("fcm"), emulators.device("apns"))
        assert reasons([*outcomes, *(await providers.check_credentials()).values()]) == {
            "config not_configured"
        }


async def test_credentials_are_proved_without_waking_anyone(emulators, providers):
    assert await providers.check_credentials() == {"fcm": ACCEPTED, "apns": ACCEPTED}
    assert b'"validate_only":true' in emulators.fcm.requests[0].body
    assert emulators.fcm.pushes == emulators.apns.pushes == []


async def test_wrong_credentials_come_with_the_services_words(emulators):
    right = config_for(emulators)
    apns = ApnsKey.load(
        VapidKey.generate().private_text, right.apns.key_id, right.apns.team_id, right.apns.topic
    )
    async with providers_for(emulators, fcm=replace(right.fcm, project_id="other"), apns=apns) as providers:
        results = await providers.check_credentials()
    assert reasons(results.values()) == {"config permission_denied", "config invalid_provider_token"}
    assert results["apns"].answer == "403 InvalidProviderToken"
    assert results["fcm"].answer == "403 the service account belongs to another project"
