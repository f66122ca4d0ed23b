import json

import http_ece
import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given
from hypothesis import strategies as st

from pombo_client.testing.emulators import Reply
from pombo_push.protocol.messages import ChannelType, Payload
from pombo_push.protocol.subscription import parse_subscription
from pombo_push.providers import hosts, webpush
from pombo_push.providers.credentials import VapidKey, public_point
from pombo_push.providers.encryption import encrypt, record_of
from pombo_push.providers.hosts import WebPushHosts
from tests.support.providers import PAYLOAD, delivered, providers_for, push, reasons

FLAVOURS = ["standard", "chrome", "mozilla", "apple", "wns", "ntfy"]


@given(st.binary(max_size=200), st.binary(min_size=16, max_size=16), st.integers(1, 2**255))
def test_http_ece_decrypts_what_we_encrypt(plaintext, auth, secret):
    key = ec.derive_private_key(secret, ec.SECP256R1())
    [body] = encrypt(record_of(plaintext), [(public_point(key.public_key()), auth)])
    assert http_ece.decrypt(body, private_key=key, auth_secret=auth) == plaintext


def test_every_secret_keeps_its_leading_zeros():
    """One in 256 starts with a zero byte, which a binding could drop."""
    key, auth = ec.generate_private_key(ec.SECP256R1()), bytes(16)
    bodies = encrypt(record_of(b"wake"), [(public_point(key.public_key()), auth)] * 2000)
    assert {http_ece.decrypt(body, private_key=key, auth_secret=auth) for body in bodies} == {b"wake"}


@pytest.mark.parametrize("http2", [True, False])
@pytest.mark.parametrize("flavour", FLAVOURS)
async def test_every_service_takes_our_push_and_a_gone_device_is_reported(emulators, flavour, http2):
    service = await emulators.add_webpush(flavour, http2=http2)
    device, gone = service.device(), service.device()
    gone.uninstall()
    async with providers_for(emulators) as providers:
        outcomes = await push(providers, device, gone)
    assert [outcome.reason for outcome in outcomes] == ["accepted", "gone"]
    [received] = device.pushes
    assert received.payload == {
        "type": "wake",
        "tag": "0x3f",
        "channelType": "public",
        "timestamp": 18 * 10**11,
    }
    assert received.request.connection.protocol == ("h2" if http2 else "http/1.1")
    assert (received.request.headers["ttl"], received.request.headers["urgency"]) == ("86400", "high")


@pytest.mark.parametrize("http2", [True, False])
@pytest.mark.parametrize("path", ["/w/?token=a%2bB%2F%3D", "//a/../%7Eb/./c;d", "/a?b=[c]|{d}^`\\&", "/a?"])
async def test_an_endpoint_is_sent_byte_for_byte(emulators, path, http2):
    service = await emulators.add_webpush(http2=http2)
    subscription = parse_subscription({**service.device().subscription, "endpoint": service.url + path})
    async with providers_for(emulators) as providers:
        await push(providers, subscription)
    assert [request.path for request in service.requests] == [path]


async def test_bodies_show_neither_the_channel_type_nor_who_shares_a_tag(emulators, providers):
    devices = [emulators.device() for _ in range(3)]
    for channel_type in ChannelType:
        await delivered(providers, *devices, payload=Payload("0x3f", channel_type, 18 * 10**11))
    bodies = [request.body for request in emulators.webpush.requests]
    assert {len(body) for body in bodies} == {198}  # Far under the 2,744 of Mozilla's bridge to phones.
    assert len({body[:16] for body in bodies}) == len({body[21:86] for body in bodies}) == 12


async def test_a_topic_stands_for_device_tag_and_lane(emulators):
    apple = await emulators.add_webpush("apple")
    one, other = apple.device(), apple.device()

    async def topic(device=one, tag="0x3f", kind=ChannelType.PUBLIC, key=b"k"):
        async with providers_for(emulators, topic_key=key) as providers:
            await delivered(providers, device, payload=Payload(tag, kind, 1))
        return device.requests[-1].headers["topic"]

    usual = await topic()
    assert len(usual) == 32
    assert await topic(kind=ChannelType.PRIVATE) == usual
    others = (
        await topic(other),
        await topic(tag="0x40"),
        await topic(kind=ChannelType.KEYS),
        await topic(key=b"j"),
    )
    assert len({usual, *others}) == 5


async def test_google_gets_no_topic(emulators, monkeypatch):
    assert hosts.is_google("fcm.googleapis.com")
    monkeypatch.setattr(hosts, "_GOOGLE", {emulators.webpush.authority})
    async with providers_for(emulators) as providers:
        await delivered(providers, emulators.device())
    assert "topic" not in emulators.webpush.requests[0].headers


async def test_each_origin_keeps_its_own_token_for_hours(emulators, clock):
    services = [
        await emulators.add_webpush("apple"),
        await emulators.add_webpush("mozilla", host="localhost"),
    ]
    devices = [service.device() for service in services]
    async with providers_for(emulators) as providers:
        for _ in range(60):
            await delivered(providers, *devices)
            clock.now += 1800
        clock.now -= 40 * 3600  # The clock is put right.
        await delivered(providers, *devices)
    for service in services:
        assert [claims["aud"] for claims in service.tokens.values()] == [service.url] * 6


async def test_strangers_fill_a_bounded_cache_that_is_not_apples(emulators, monkeypatch):
    monkeypatch.setattr(webpush, "MAX_CACHED_TOKENS", 4)
    device = emulators.device()
    junk = [
        msgspec.structs.replace(parse_subscription(device.subscription), authority=f"{n}.example.org")
        for n in range(20)
    ]
    async with providers_for(
        emulators, hosts=WebPushHosts.parse(f"* {emulators.webpush.authority}")
    ) as providers:
        await delivered(providers, device)
        assert reasons(await push(providers, *junk)) == {"retry dns_failure"}
        await delivered(providers, device)
        assert sum(map(len, providers._web_push._origins.values())) == 5
    assert len(emulators.webpush.tokens) == 1


@pytest.mark.parametrize(
    "subject", ["mailto:ops@localhost", "mailto:ops@box.local", "mailto: <a@example.org>"]
)
async def test_a_contact_that_apple_refuses_is_the_operators_fault(emulators, subject):
    apple = await emulators.add_webpush("apple")
    async with providers_for(emulators, vapid_subject=subject) as providers:
        refused, accepted = await push(providers, apple.device(), emulators.device())
    assert reasons([refused, accepted]) == {"config bad_jwt_token", "ok accepted"}
    assert json.dumps({"reason": "BadJwtToken"}) in refused.answer


@pytest.mark.parametrize("flavour", FLAVOURS[:-1])
async def test_a_subscription_for_another_key_is_suspect(emulators, flavour):
    service = await emulators.add_webpush(flavour)
    async with providers_for(emulators) as providers:
        [outcome] = await push(providers, service.device(vapid_key=VapidKey.generate().public_text))
    assert outcome.verdict == "suspect"


@pytest.mark.parametrize("http2", [True, False])
@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (Reply(413, 104), "bug payload_too_large"),
        (Reply(307, headers={"location": "/elsewhere"}), "suspect redirect"),
        (Reply(201, headers={"x-wns-status": "channelthrottled"}), "retry throttled"),
        (Reply(410, body=b"x" * 1_000_000), "delete gone"),
        (Reply(201, body=b"x" * 1_000_000), "ok accepted"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_an_odd_reply_costs_one_attempt_and_harms_no_other_push(emulators, reply, expected, http2):
    service = await emulators.add_webpush("mozilla", http2=http2)
    odd, other = service.device(), service.device()
    odd.script(reply)
    async with providers_for(emulators) as providers:
        first, second = await push(providers, odd, other)
        assert (reasons([first]), second.reason) == ({expected}, "accepted")
        assert len(first.answer) < 400
        await delivered(providers, other)
    assert len(service.requests) == 3


@pytest.mark.parametrize(("flavour", "connections"), [("apple", 2), ("mozilla", 1)])
async def test_only_apples_503_replaces_the_connection(emulators, flavour, connections):
    service = await emulators.add_webpush(flavour)
    (device := service.device()).fail(503)
    async with providers_for(emulators) as providers:
        assert reasons(await push(providers, device)) == {"retry service_unavailable"}
        await delivered(providers, device)
    assert len(service.connections) == connections


async def test_a_damaged_key_fails_alone(emulators, providers):
    good = parse_subscription(emulators.device().subscription)
    bad = msgspec.structs.replace(good, p256dh=b"\4" + bytes(64))
    assert [outcome.reason for outcome in await push(providers, bad, good, bad)] == [
        "bad_keys",
        "accepted",
        "bad_keys",
    ]
    assert reasons(await push(providers, bad)) == {"suspect bad_keys"}


async def test_a_host_that_is_no_longer_allowed_is_not_dialled(emulators):
    async with providers_for(emulators, hosts=WebPushHosts()) as providers:
        assert reasons(await push(providers, emulators.device(), payload=PAYLOAD)) == {
            "config host_not_allowed"
        }
    assert emulators.webpush.connections == []
