import json

import pytest
from coincurve import PrivateKey
from eth_account import Account
from eth_account.messages import encode_defunct
from hypothesis import given
from hypothesis import strategies as st

from pombo_push.protocol.envelope import seal
from pombo_push.protocol.ethereum import address_bytes, recover_personal, sign_personal
from pombo_push.protocol.messages import ChannelType, Lane, Payload
from pombo_push.protocol.refusal import Refused
from pombo_push.providers.hosts import WebPushHosts
from pombo_push.relay.admission import Admission
from tests.support.messages import browser_subscription, judge, sealed, wake

KEY = PrivateKey(b"k" * 32)
NOW = 1_800_000_005_000
ADMISSION = Admission((KEY,), 1, WebPushHosts())
ENVELOPE = json.loads(sealed(KEY.public_key, {"fcmToken": "abc"}))
WAKE = json.loads(wake(at=NOW))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


def outcome(data):
    try:
        return judge(ADMISSION, data if isinstance(data, bytes) else json.dumps(data).encode(), NOW)
    except Refused as refusal:
        return refusal.reason


def inside(plaintext):
    data = plaintext if isinstance(plaintext, bytes) else json.dumps(plaintext).encode()
    return seal(data, KEY.public_key, PrivateKey()).encode()


BAD = {
    "empty": (b"", "not_json"),
    "text": (b"hello", "not_json"),
    "not UTF-8": (b'{"tag":"\xff"}', "not_json"),
    "array": (b"[1]", "malformed"),
    "null": (b"null", "malformed"),
    "no fields": (b"{}", "unknown_type"),
    "type is a list": ({**WAKE, "type": []}, "unknown_type"),
    "deep nesting": (b'{"tag":' + b"[" * 8000, "not_json"),
    "huge integer": (b'{"tag":"0x3f","pow":"","epoch":1,"nonce":' + b"9" * 5000 + b"}", "malformed"),
    "huge float": (b'{"tag":"0x3f","pow":"","epoch":1,"nonce":1e999}', "malformed"),
    "over 8 KiB": (wake(at=NOW) + b" " * 8192, "too_large"),
    "long tag": ({**WAKE, "tag": "0x3f1"}, "bad_tag"),
    "upper-case tag": ({**WAKE, "tag": "0x3F"}, "bad_tag"),
    "nonce as text": ({**WAKE, "nonce": str(WAKE["nonce"])}, "malformed"),
    "nonce as boolean": ({**WAKE, "nonce": True}, "malformed"),
    "another tag's proof": ({**WAKE, "tag": "0x40"}, "bad_proof"),
    "zeros that are no hash": ({**WAKE, "pow": "0x" + "0" * 64}, "bad_proof"),
    "two epochs old": (wake(at=NOW - 20_000), "wrong_epoch"),
    "two epochs ahead": (wake(at=NOW + 20_000), "wrong_epoch"),
    "clear unregistration": ({"type": "unregistration", "tag": "0x3f"}, "not_sealed"),
    "version 2": ({**ENVELOPE, "v": 2}, "bad_envelope"),
    "off the curve": ({**ENVELOPE, "epk": "0x02" + "00" * 31 + "05"}, "bad_envelope"),
    "empty epk": ({**ENVELOPE, "epk": ""}, "bad_envelope"),
    "short iv": ({**ENVELOPE, "iv": "AAAA"}, "bad_envelope"),
    "empty ct": ({**ENVELOPE, "ct": ""}, "cannot_open"),
    "sealed text": (inside(b"hello"), "not_json"),
    "sealed wake": (inside(WAKE), "unknown_type"),
    "unknown host": (
        sealed(KEY.public_key, browser_subscription("https://example.org/x")),
        "endpoint_not_allowed",
    ),
    "old unregistration": (
        sealed(KEY.public_key, {"fcmToken": "a"}, kind="unregistration", at=NOW - 121_000),
        "stale",
    ),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_has_a_fixed_reason(name):
    assert outcome(BAD[name][0]) == BAD[name][1]


def test_a_true_hash_needs_enough_zeros():
    easy = json.loads(wake(at=NOW, difficulty=0))
    assert not easy["pow"].startswith("0x0")
    assert outcome(easy) == "bad_proof"


@pytest.mark.parametrize("offset", [-10_000, 0, 10_000])
def test_the_epochs_beside_ours_pass(offset):
    assert outcome(wake(at=NOW + offset)).tag == "0x3f"


def test_a_tag_with_no_type_is_a_wake():
    assert outcome({name: value for name, value in WAKE.items() if name != "type"}).tag == "0x3f"


@pytest.mark.parametrize("value", ["x" * 5000, "KEYS", "", None, 7, ["keys"], {"a": 1}])
def test_a_strangers_channel_type_becomes_unknown(value):
    channel_type = outcome({**WAKE, "channelType": value}).channel_type
    assert (channel_type, channel_type.lane) == (ChannelType.UNKNOWN, Lane.MESSAGES)


def test_payload():
    expected = b'{"type":"wake","tag":"0x3f","channelType":"keys","timestamp":5}'
    assert Payload("0x3f", ChannelType.KEYS, 5).encode() == expected


def refusal_text(data):
    try:
        judge(ADMISSION, data, NOW)
    except Refused as refusal:
        return str(refusal)
    return ""


@given(st.sampled_from([WAKE, ENVELOPE]), st.sampled_from([*WAKE, *ENVELOPE]), JSON)
def test_any_field_of_any_value_is_read_or_refused_without_being_quoted(message, name, value):
    for planted in (value, ["PLANTED", value], {"PLANTED": value}, "PLANTED"):
        assert "PLANTED" not in refusal_text(json.dumps({**message, name: planted}).encode())


@given(st.sampled_from(["endpoint", "keys", "expirationTime", "fcmToken", "apnsToken"]), JSON, JSON)
def test_any_plaintext_is_read_or_refused_without_being_quoted(name, value, timestamp):
    subscription = {**browser_subscription(), "PLANTED": 1, name: value}
    for form in (subscription, json.dumps(subscription), value):
        plaintext = {"type": "registration", "tag": "0x3f", "subscription": form, "timestamp": timestamp}
        assert "PLANTED" not in refusal_text(inside(plaintext))


@given(st.binary(max_size=200))
def test_any_bytes_are_refused(data):
    assert isinstance(outcome(data), str)


@given(st.binary(max_size=300))
def test_signatures_agree_with_eth_account(message):
    signature = sign_personal(KEY, message)
    assert signature == Account.sign_message(encode_defunct(message), KEY.secret).signature
    assert recover_personal(signature, message) == address_bytes(KEY.public_key)
    assert recover_personal(signature, message + b"!") != address_bytes(KEY.public_key)
