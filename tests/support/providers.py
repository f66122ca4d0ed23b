"""Providers that are pointed at the emulators."""

import json
import time
from dataclasses import replace

import pytest

from pombo_client.testing.emulators import Emulators
from pombo_push.net.route import Limits
from pombo_push.net.web import Egress
from pombo_push.protocol.messages import ChannelType, Payload
from pombo_push.protocol.subscription import parse_subscription
from pombo_push.providers.config import ProviderConfig
from pombo_push.providers.credentials import ApnsKey, ServiceAccount, VapidKey
from pombo_push.providers.hosts import WebPushHosts
from pombo_push.providers.outcome import ACCEPTED
from pombo_push.providers.sending import Providers
from tests.support import eventually

PAYLOAD = Payload("0x3f", ChannelType.PUBLIC, 1_800_000_000_000)
PATIENT = Limits(timeout=30, first_backoff=0.01, max_backoff=0.05)
"""For tests in which no deadline should pass, however busy the machine."""
HASTY = replace(PATIENT, timeout=0.5)
"""For tests that wait for a deadline. On a busy machine any push may miss it, so they use `recovers`."""


class Clock:
    def __init__(self):
        self.now = time.time()

    def __call__(self):
        return self.now

    time = __call__


def config_for(emulators, **changes):
    apns = emulators.apns
    return ProviderConfig(
        **{
            "vapid": VapidKey.generate(),
            "vapid_subject": "mailto:ops@example.org",
            "hosts": WebPushHosts.parse(emulators.settings()["WEBPUSH_HOSTS"]),
            "topic_key": b"k" * 32,
            "fcm": ServiceAccount.load(json.dumps(emulators.oauth.service_account)),
            "fcm_url": emulators.fcm.url,
            "apns": ApnsKey.load(apns.key, apns.key_id, apns.team_id, apns.topic),
            "apns_url": apns.url,
            "egress": Egress(emulators.ca_file),
            **changes,
        }
    )


def providers_for(emulators, *, limits=PATIENT, resolver=None, **changes):
    config = config_for(emulators, **changes)
    return Providers(
        config, now=emulators.fcm.now, resolver=resolver or emulators.resolve, limits=replace(limits)
    )


async def push(providers, *devices, payload=PAYLOAD, proven=True):
    """Send to emulated devices or to subscriptions, and check that progress adds up."""
    subscriptions = [parse_subscription(d.subscription) if hasattr(d, "subscription") else d for d in devices]
    flags = [proven] * len(devices) if isinstance(proven, bool) else proven
    counts = []
    outcomes = await providers.send(payload, subscriptions, flags, counts.append)
    assert sum(counts) == len(outcomes) == len(devices)
    return outcomes


async def delivered(providers, *devices, **options):
    outcomes = await push(providers, *devices, **options)
    assert [outcome for outcome in outcomes if outcome is not ACCEPTED] == []


async def recovers(providers, *devices):
    async def accepted():
        return reasons(await push(providers, *devices)) == {"ok accepted"}

    await eventually(accepted, timeout=60)


def reasons(outcomes):
    return {f"{outcome.verdict} {outcome.reason}" for outcome in outcomes}


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr("aioapns.connection.time", clock)  # It dates its tokens by `time.time()`.
    return clock


@pytest.fixture
async def emulators(clock):
    async with Emulators(clock) as running:
        yield running
    assert [fault for s in running.services for c in s.connections for fault in c.faults] == []


@pytest.fixture
async def providers(emulators):
    async with providers_for(emulators) as running:
        yield running
