"""Each emulator accepts a right request, and turns down each kind of wrong one in its service's way."""

import json
import os

import http_ece
import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from pombo_client.testing.emulators import BAD_TOKEN, NoPush
from pombo_push.protocol.subscription import base64url, from_base64

VAPID = ec.generate_private_key(ec.SECP256R1())
OTHER = ec.generate_private_key(ec.SECP256R1())
MINUTE = 60


def point(key):
    return base64url(key.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint))


def without_none(fields):
    return {name: value for name, value in fields.items() if value is not None}


@pytest.fixture
async def http(emulators):
    async with httpx.AsyncClient(http2=True, verify=emulators.ssl_context(), trust_env=False) as client:
        yield client


async def web_push(http, device, *, claims=(), headers=(), signer=VAPID, data=b"{}", life=3600, **encryption):
    usual = {
        "aud": device.service.url,
        "exp": int(device.service.now()) + life,
        "sub": "mailto:a@example.org",
    }
    token = jwt.encode(usual | dict(claims), signer, "ES256")
    fresh = {"private_key": ec.generate_private_key(ec.SECP256R1()), "auth_secret": device.auth}
    body = http_ece.encrypt(data, salt=os.urandom(16), dh=device.p256dh, **fresh | encryption)
    fields = {
        "authorization": f"vapid t={token}, k={point(VAPID)}",
        "ttl": "60",
        "content-encoding": "aes128gcm",
    }
    return await http.post(
        device.subscription["endpoint"], content=body, headers=without_none(fields | dict(headers))
    )


async def test_the_example_of_rfc_8291_decrypts(emulators):
    secret = int.from_bytes(from_base64("q1dXpw3UpT5VOmu_cf_v6ih07Aems3njxI-JWgLcM94"))
    device = emulators.webpush.device(private_key=ec.derive_private_key(secret, ec.SECP256R1()))
    device.auth = from_base64("BTBZMqHH6r4Tts7J_aSIgg")
    body = from_base64(
        "DGv6ra1nlYgDCS1FRnbzlwAAEABBBP4z9KsN6nGRTbVYI_c7VJSPQTBtkgcy27mlmlMoZIIgDll6e3vCYLocInmYWAmS6TlzAC8w"
        "EqKK6PBru3jl7A_yl95bQpu6cVPTpK4Mqgkf1CXztLVBSt2Ks3oZwbuwXPXLWyouBWLVWGNWQexSgSxsj_Qulcy4a-fN"
    )
    assert device.decrypt(body) == b"When I grow up, I want to be a watermelon"


@pytest.mark.parametrize(
    ("flavour", "fault", "status", "said", "explained"),
    [
        ("standard", {"headers": {"authorization": None}}, 401, "", "Authorization"),
        ("standard", {"signer": OTHER}, 403, "", "another key"),
        ("standard", {"claims": {"aud": "https://127.0.0.1"}}, 403, "", "aud"),
        ("standard", {"life": -1}, 403, "", "exp"),
        ("standard", {"life": 86401}, 403, "", "exp"),
        ("standard", {"life": 60.5}, 403, "", "exp"),
        ("standard", {"headers": {"ttl": None}}, 400, "", "TTL"),
        ("standard", {"headers": {"urgency": "urgent"}}, 400, "", "Urgency"),
        ("standard", {"headers": {"topic": "a" * 33}}, 400, "", "Topic"),
        ("standard", {"headers": {"content-encoding": "aesgcm"}}, 400, "", "aes128gcm"),
        ("standard", {"auth_secret": bytes(16)}, 400, "", "this device's keys"),
        ("standard", {"private_key": VAPID}, 400, "", "doubles"),
        ("standard", {"data": bytes(100), "rs": 50}, 400, "", "more than one record"),
        ("standard", {"data": bytes(3994)}, 413, "", "4096"),
        ("mozilla", {"data": bytes(2700)}, 413, '"errno": 104', "2744"),
        ("mozilla", {"signer": OTHER}, 401, '"errno": 109', "another key"),
        ("apple", {"headers": {"topic": "a" * 13}}, 400, "BadWebPushTopic", "length"),
        ("apple", {"headers": {"ttl": "0"}}, 400, "BadTtl", "at least 1"),
        ("apple", {"claims": {"sub": "mailto:ops@localhost"}}, 403, "BadJwtToken", "sub"),
        ("apple", {"claims": {"sub": "mailto:ops@box.local"}}, 403, "BadJwtToken", "sub"),
        ("apple", {"claims": {"sub": "mailto: <ops@example.org>"}}, 403, "BadJwtToken", "sub"),
        ("wns", {"headers": {"ttl": "0"}}, 400, "", "at least 1"),
    ],
)
async def test_web_push_turns_down(emulators, http, flavour, fault, status, said, explained):
    device = (await emulators.add_webpush(flavour)).device()
    reply = await web_push(http, device, **fault)
    assert reply.status_code == status
    assert said in reply.text
    with pytest.raises(NoPush, match=explained):
        await device.next_push(0)
    assert (await web_push(http, device)).is_success


async def test_web_push_binds_keys_and_wants_a_fresh_sender_key(emulators, http):
    apple = await emulators.add_webpush("apple")
    assert (await web_push(http, apple.device(vapid_key=point(OTHER)))).json() == {
        "reason": "VapidPkHashMismatch"
    }
    device = apple.device(vapid_key=point(VAPID))
    assert (await web_push(http, device, private_key=OTHER, data=bytes(3993))).status_code == 201
    assert (await web_push(http, device, private_key=OTHER)).status_code == 400
    device.uninstall()
    assert (await web_push(http, device)).status_code == 410
    assert [push.data for push in device.pushes] == [bytes(3993)]


async def test_an_origin_speaks_the_protocol_that_it_is_given(emulators, http):
    for http2, version in ((True, "HTTP/2"), (False, "HTTP/1.1")):
        service = await emulators.add_webpush(http2=http2)
        assert {(await web_push(http, service.device())).http_version for _ in range(3)} == {version}
        assert len(service.connections) == 1


async def test_the_proxy_leads_only_to_emulators(emulators):
    service, proxy = await emulators.add_webpush(host="push.example"), await emulators.add_proxy()
    async with httpx.AsyncClient(proxy=proxy.url, verify=emulators.ssl_context(), trust_env=False) as http:
        assert (await web_push(http, service.device())).status_code == 201
        with pytest.raises(httpx.ProxyError, match="502"):
            await http.get("https://other.example/")
    assert proxy.tunnels == [service.authority, "other.example:443"]


async def ask_for_token(http, oauth, key=None, **changes):
    account, now = oauth.service_account, int(oauth.now())
    scope = "https://www.googleapis.com/auth/firebase.messaging"
    claims = {
        "iss": account["client_email"],
        "aud": account["token_uri"],
        "scope": scope,
        "iat": now,
        "exp": now + 3600,
    }
    assertion = jwt.encode(claims | changes, key or account["private_key"], "RS256")
    form = {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": assertion}
    return (await http.post(account["token_uri"], data=form)).json()


@pytest.mark.filterwarnings("ignore:The RSA key is")
class TestGoogle:
    @pytest.fixture
    async def send(self, emulators, http):
        token = (await ask_for_token(http, emulators.oauth))["access_token"]

        async def send(message, project="pombo-test", **more):
            url = f"{emulators.fcm.url}/v1/projects/{project}/messages:send"
            return await http.post(
                url, json={"message": message, **more}, headers={"authorization": f"Bearer {token}"}
            )

        return send

    async def test_oauth_turns_down_wrong_assertions(self, emulators, http):
        for fault in (
            {"iss": "someone@example.org"},
            {"aud": "https://example.org"},
            {"iat": 1},
            {"iat": 1, "exp": 3601},
            {"key": rsa.generate_private_key(65537, 1024)},
        ):
            assert (await ask_for_token(http, emulators.oauth, **fault))["error"] == "invalid_grant"
        assert (await ask_for_token(http, emulators.oauth, scope="email"))["error"] == "invalid_scope"
        assert not emulators.oauth.tokens

    async def test_fcm_turns_down_wrong_messages(self, emulators, send):
        device = emulators.device("fcm")
        for fault, explained in (
            ({"data": {"n": 1}}, "not a string"),
            ({"data": {"google.x": "1"}}, "reserved"),
            ({"data": {"a": "x" * 4096}}, "too big"),
            ({"android": {"ttl": 60}}, "ttl"),
            ({"android": {"priority": "urgent"}}, "priority"),
            ({"topic": "news"}, "one target"),
            ({"priority": "high"}, "unknown field"),
            ({"token": "junk"}, BAD_TOKEN),
        ):
            error = (await send({"token": device.token} | fault)).json()["error"]
            assert explained in error["message"]
            assert error["details"][-1]["errorCode"] == "INVALID_ARGUMENT"
        assert (await send({"token": device.token}, project="other")).status_code == 403
        assert (await send({"token": device.token}, validate_only=True)).status_code == 200
        assert not device.pushes

    async def test_an_access_token_ages_by_the_given_clock(self, emulators, send, clock):
        message = {"token": emulators.device("fcm").token}
        clock.time += 59 * MINUTE
        assert (await send(message)).status_code == 200
        clock.time += 2 * MINUTE
        error = (await send(message)).json()["error"]
        assert (error["status"], error.get("details")) == ("UNAUTHENTICATED", None)


def provider_token(apns, key=None, **changes):
    claims = {"iss": apns.team_id, "iat": int(apns.now())} | changes
    return jwt.encode(claims, key or apns.key, "ES256", headers={"kid": apns.key_id})


async def apns_reason(http, device, token, body='{"aps":{"alert":"x"}}', **headers):
    fields = {"authorization": token and f"bearer {token}", "apns-topic": device.service.topic}
    fields |= {f"apns-{name.replace('_', '-')}": value for name, value in headers.items()}
    reply = await http.post(
        f"{device.service.url}/3/device/{device.token}", content=body, headers=without_none(fields)
    )
    return reply.json()["reason"] if reply.content else None


async def test_apns_turns_down_wrong_requests(emulators, http):
    apns, device = emulators.apns, emulators.device("apns")
    assert await apns_reason(http, device, None) == "MissingProviderToken"
    for bad in (provider_token(apns, OTHER), provider_token(apns, iss="X"), provider_token(apns, iat=2**40)):
        assert await apns_reason(http, device, bad) == "InvalidProviderToken"
    token = provider_token(apns)
    for fault, reason in (
        ({"topic": None}, "MissingTopic"),
        ({"topic": "other"}, "TopicDisallowed"),
        ({"priority": "7"}, "BadPriority"),
        ({"expiration": "86400"}, "BadExpirationDate"),
        ({"collapse_id": "x" * 65}, "BadCollapseId"),
        ({"id": "1"}, "BadMessageId"),
        ({"push_type": "background"}, "InvalidPushType"),
        ({"push_type": "background", "body": '{"aps":{"content-available":1}}'}, "BadPriority"),
        ({"body": ""}, "PayloadEmpty"),
        ({"body": json.dumps({"aps": {"alert": "x" * 4096}})}, "PayloadTooLarge"),
    ):
        assert await apns_reason(http, device, token, **fault) == reason
    assert not device.pushes
    assert await apns_reason(http, device, token) is None


async def test_apns_wants_a_new_token_every_20_to_60_minutes(emulators, http, clock):
    apns, device = emulators.apns, emulators.device("apns")
    assert await apns_reason(http, device, provider_token(apns)) is None
    clock.time += 19 * MINUTE
    assert await apns_reason(http, device, provider_token(apns)) == "TooManyProviderTokenUpdates"
    clock.time += 2 * MINUTE
    assert await apns_reason(http, device, token := provider_token(apns)) is None
    clock.time += 61 * MINUTE
    assert await apns_reason(http, device, token) == "ExpiredProviderToken"
    assert await apns_reason(http, device, token := provider_token(apns)) == "ExpiredProviderToken"
    async with httpx.AsyncClient(
        http2=True, verify=emulators.ssl_context(), trust_env=False
    ) as new_connection:
        assert await apns_reason(new_connection, device, token) is None


async def test_apns_speaks_no_http_1(emulators):
    async with httpx.AsyncClient(verify=emulators.ssl_context(), trust_env=False) as http:
        with pytest.raises(httpx.TransportError):
            await apns_reason(http, emulators.device("apns"), provider_token(emulators.apns))
