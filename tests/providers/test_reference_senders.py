"""The same push goes through each provider's usual library and through us, and must arrive alike."""

import asyncio
import json

import firebase_admin
import pytest
import pywebpush
import requests
from aioapns import APNs, NotificationRequest, PushType
from aioapns.connection import APNsProductionClientProtocol
from firebase_admin import credentials, messaging
from py_vapid import Vapid

from pombo_push.providers.credentials import VapidKey
from tests.support.providers import delivered, providers_for

WAKE = {"type": "wake", "tag": "0x3f", "channelType": "public", "timestamp": 1_800_000_000_000}
DAY = 86400


@pytest.fixture(autouse=True)
def trust_emulators(emulators, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(emulators.ca_file))
    monkeypatch.setenv("no_proxy", "*")


def assert_alike(device, *headers):
    theirs, ours = device.pushes
    assert (ours.payload, ours.request.path) == (theirs.payload, theirs.request.path)
    assert [ours.request.headers[h] for h in headers] == [theirs.request.headers[h] for h in headers]


async def test_pywebpush(emulators, clock):
    vapid = VapidKey.generate()
    device = emulators.webpush.device(vapid_key=vapid.public_text)
    with requests.Session() as session:
        await asyncio.to_thread(
            pywebpush.webpush,
            device.subscription,
            json.dumps(WAKE, separators=(",", ":")),
            Vapid.from_string(vapid.private_text),
            {"sub": "mailto:ops@example.org", "exp": int(clock.now) + DAY // 2},
            ttl=DAY,
            headers={"Urgency": "high"},
            requests_session=session,
        )
    async with providers_for(emulators, vapid=vapid) as providers:
        await delivered(providers, device)
    assert_alike(device, "ttl", "urgency", "content-encoding")
    theirs, ours = device.pushes
    assert (ours.data, ours.request.body[16:21]) == (theirs.data, theirs.request.body[16:21])
    their_claims, our_claims = emulators.webpush.tokens.values()
    assert our_claims == their_claims


@pytest.mark.filterwarnings("ignore:Message.token is deprecated")
@pytest.mark.parametrize("target", ["token", "fid"])
async def test_firebase_admin(emulators, providers, monkeypatch, target):
    monkeypatch.setattr(
        messaging._MessagingService, "FCM_URL", emulators.fcm.url + "/v1/projects/{0}/messages:send"
    )
    device = emulators.fcm.device(installation=target == "fid")
    message = messaging.Message(
        data={name: str(value) for name, value in WAKE.items()},
        android=messaging.AndroidConfig(priority="high", ttl=DAY),
        **{target: device.token},
    )
    app = firebase_admin.initialize_app(credentials.Certificate(emulators.oauth.service_account), name=target)
    try:
        await asyncio.to_thread(messaging.send, message, app=app)
    finally:
        await asyncio.to_thread(firebase_admin.delete_app, app)
    await delivered(providers, device)
    assert_alike(device, "content-type")
    theirs, ours = (json.loads(received.request.body) for received in device.pushes)
    assert ours == theirs


async def test_aioapns(emulators, providers, monkeypatch):
    apns, device = emulators.apns, emulators.device("apns")
    monkeypatch.setattr(APNsProductionClientProtocol, "APNS_SERVER", apns.host)
    monkeypatch.setattr(APNsProductionClientProtocol, "APNS_PORT", apns.port)
    context = emulators.ssl_context()
    context.set_alpn_protocols(["h2"])
    client = APNs(
        key=apns.key, key_id=apns.key_id, team_id=apns.team_id, topic=apns.topic, ssl_context=context
    )
    aps = {"alert": {"title": "Pombo", "body": "You may have a new message"}, "mutable-content": 1}
    request = NotificationRequest(device.token, {"aps": aps, **WAKE}, None, DAY, 10, push_type=PushType.ALERT)
    await client.send_notification(request)
    client.pool.close()
    await delivered(providers, device)
    assert_alike(device, "apns-topic", "apns-push-type", "apns-priority", "apns-expiration")
    assert len(set(apns.tokens.values())) == 1
