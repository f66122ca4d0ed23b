"""Channels, subscriptions, payloads and proofs: all that needs no network."""

import asyncio
import json
import os
from contextlib import suppress

import http_ece
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given
from hypothesis import strategies as st

from pombo_client import Channel, ConfigError, Payload, Refused, Unavailable, WebPushKeys, read_payload
from pombo_client.proving import prove
from pombo_client.storage import parse_answer
from pombo_push.protocol.messages import ChannelType
from pombo_push.protocol.pasted import read_subscription
from pombo_push.protocol.proof import EPOCH_MS, MAX_NONCE, check_proof
from pombo_push.protocol.subscription import from_base64
from tests.support import vectors

ADDRESS = "0xE6074163B9139F27Be989b86c7284ff1CE1da179"
KEYS = WebPushKeys()
SUBSCRIPTION = KEYS.subscription("https://push.example/abc")
TEXT = json.dumps(SUBSCRIPTION)
WAKE = {"type": "wake", "tag": "0x65", "channelType": "public", "timestamp": 17}
PAYLOAD = Payload("0x65", ChannelType.PUBLIC, 17)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from([*WAKE, "content"]), inner),
    max_leaves=5,
)


def test_tags_are_the_web_clients():
    for case in vectors("web-client.json")["tags"]:
        assert Channel(case["streamId"]).tag == case["channel"]
        assert (
            Channel(case["streamId"], gated=True).tag == Channel(case["streamId"]).keys_tag == case["native"]
        )


def test_an_inbox_has_an_open_tag_and_signed_reads():
    inbox = Channel.inbox(ADDRESS)
    assert inbox == Channel(f" {ADDRESS}/Pombo-DM-1\r\n")
    assert (inbox.tag, inbox.needs_signed_reads) == ("0xe2", True)
    assert not Channel(f"{ADDRESS}/a-1").needs_signed_reads


@pytest.mark.parametrize(
    "text",
    [
        "",
        "general",
        "0x65",
        "a.eth/",
        "a.eth/x y",
        "'a.eth/x'",
        "a.eth/\x1b[2J",
        "a.eth/\udc80",
        "https://a.eth/x",
    ],
)
def test_what_is_no_stream_id_gets_no_tag(text):
    with pytest.raises(ConfigError, match=r"^stream id: "):
        Channel(text)


@pytest.mark.parametrize(
    "saved",
    [
        TEXT,
        f"'{TEXT}'\n",
        json.dumps(TEXT),
        json.dumps(SUBSCRIPTION, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
    ],
    ids=["plain", "Chrome's console", "Firefox's console", "Notepad", "PowerShell"],
)
def test_a_subscription_reads_the_same_however_it_was_saved(saved):
    assert read_subscription(saved) == read_subscription(SUBSCRIPTION)


@pytest.mark.parametrize(
    "saved", [b"", b"\xff\xfe\xfd", "[" * 50_000, " " * 70_000, "[1]", TEXT[:-20], {"keys": 1}]
)
def test_a_wrong_subscription_is_named_and_not_quoted(saved):
    with pytest.raises(ConfigError, match=r"^subscription: [^\n]{1,100}$") as error:
        read_subscription(saved)
    assert "push.example" not in str(error.value)


def test_every_providers_payload_reads_the_same():
    fcm = {name: str(value) for name, value in WAKE.items()}
    apns = json.dumps({"aps": {"content-available": 1}, **WAKE}).encode()
    assert read_payload(fcm) == read_payload(apns) == read_payload(json.dumps(WAKE)) == PAYLOAD


def test_a_web_push_body_opens_only_whole_and_with_its_keys():
    body = http_ece.encrypt(
        json.dumps(WAKE).encode(),
        salt=os.urandom(16),
        private_key=ec.generate_private_key(ec.SECP256R1()),
        dh=from_base64(SUBSCRIPTION["keys"]["p256dh"]),
        auth_secret=KEYS.auth,
    )
    assert KEYS.decrypt(body) == PAYLOAD
    with pytest.raises(Refused):
        WebPushKeys().decrypt(body)
    for damaged in (*(body[:length] for length in range(len(body))), body[:16] + bytes(4) + body[20:]):
        with pytest.raises(Refused):
            KEYS.decrypt(damaged)


@given(st.sampled_from(list(WAKE)), JSON)
def test_a_payload_is_read_or_refused(field, value):
    for data in (WAKE | {field: value}, json.dumps(WAKE | {field: value}), json.dumps(value)):
        with suppress(Refused):
            payload = read_payload(data)
            assert (payload.tag, type(payload.timestamp)) == ("0x65", int)


@given(JSON)
def test_a_storage_answer_is_read_or_counts_as_a_failure(value):
    with suppress(Unavailable):
        news = parse_answer(Channel("a.eth/b-1"), json.dumps(value).encode())
        assert value == [] if news is None else news.timestamp >= 0


async def test_proofs_start_anywhere_and_are_right():
    wakes = [await prove("0x65", ChannelType.PUBLIC, 2, lambda: 5 * EPOCH_MS) for _ in range(20)]
    assert len({wake.nonce for wake in wakes if wake.nonce <= MAX_NONCE}) == 20
    for wake in wakes:
        check_proof(wake.tag, wake.epoch, wake.nonce, wake.pow, difficulty=2, now_ms=5 * EPOCH_MS)


async def test_a_proof_whose_epoch_passes_is_redone():
    readings = iter([EPOCH_MS - 1])
    wake = await prove("0x65", ChannelType.PUBLIC, 1, lambda: next(readings, 3 * EPOCH_MS))
    assert wake.epoch == 3


async def test_the_loop_runs_during_a_search_and_can_cancel_it():
    search = asyncio.create_task(prove("0x65", ChannelType.PUBLIC, 16, lambda: 0))
    for _ in range(10):
        await asyncio.sleep(0)
    search.cancel()
    with pytest.raises(asyncio.CancelledError):
        await search
