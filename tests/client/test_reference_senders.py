"""The emulators serve the libraries that the real services are known to serve."""

import asyncio
import json
import uuid

import aioapns
import firebase_admin
import pytest
import pywebpush
from aioapns.connection import APNsProductionClientProtocol, APNsTLSClientProtocol
from firebase_admin import credentials, messaging
from py_vapid import Vapid

from pombo_client.testing.emulators import Emulators


@pytest.fixture
async def emulators(monkeypatch):
    """On the real clock, by which these libraries sign."""
    async with Emulators() as emulators:
        for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
            monkeypatch.setenv(name, str(emulators.ca_file))
        monkeypatch.setenv("no_proxy", "*")
        yield emulators


@pytest.mark.parametrize("flavour", ["standard", "chrome", "mozilla", "apple", "wns", "ntfy"])
async def test_pywebpush_reaches_every_flavour(emulators, flavour):
    device = (await emulators.add_webpush(flavour)).device()
    vapid = Vapid()
    vapid.generate_keys()
    claims = {"sub": "mailto:ops@example.org"}
    await asyncio.to_thread(pywebpush.webpush, device.subscription, '{"a": 1}', vapid, claims, ttl=60)
    assert (await device.next_push()).payload == {"a": 1}


async def test_firebase_admin_gets_a_token_sends_and_reads_our_errors(emulators, monkeypatch):
    url = emulators.fcm.url + "/v1/projects/{0}/messages:send"
    monkeypatch.setattr(messaging._MessagingService, "FCM_URL", url)
    account = credentials.Certificate(emulators.oauth.service_account)
    app = firebase_admin.initialize_app(account, name=str(uuid.uuid4()))
    device = emulators.fcm.device(installation=True)
    android = messaging.AndroidConfig(priority="high", ttl=60)
    message = messaging.Message(data={"a": "1"}, android=android, fid=device.token)

    await asyncio.to_thread(messaging.send, message, app=app)
    assert (await device.next_push()).payload == {"a": "1"}
    assert len(emulators.oauth.tokens) == 1

    device.fail(403, "SENDER_ID_MISMATCH")
    with pytest.raises(messaging.SenderIdMismatchError):
        await asyncio.to_thread(messaging.send, message, app=app)
    device.uninstall()
    with pytest.raises(messaging.UnregisteredError):
        await asyncio.to_thread(messaging.send, message, app=app)
    await asyncio.to_thread(firebase_admin.delete_app, app)


async def test_aioapns_sends_and_reads_our_errors(emulators, monkeypatch):
    apns, device = emulators.apns, emulators.device("apns")
    monkeypatch.setattr(APNsProductionClientProtocol, "APNS_SERVER", apns.host)
    monkeypatch.setattr(APNsTLSClientProtocol, "APNS_PORT", apns.port)
    context = emulators.ssl_context()
    context.set_alpn_protocols(["h2"])
    client = aioapns.APNs(
        key=apns.key, key_id=apns.key_id, team_id=apns.team_id, topic=apns.topic, ssl_context=context
    )
    body = {"aps": {"alert": "Hello"}}

    def request():
        return aioapns.NotificationRequest(
            device.token, body, time_to_live=60, push_type=aioapns.PushType.ALERT
        )

    assert (await client.send_notification(request())).is_successful, apns.rejections
    assert json.loads((await device.next_push()).data) == body
    device.uninstall()
    assert (await client.send_notification(request())).description == "Unregistered"
    client.pool.close()
