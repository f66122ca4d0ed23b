import json
from base64 import b64encode, urlsafe_b64encode

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given
from hypothesis import strategies as st

from pombo_push.protocol.refusal import Refused
from pombo_push.protocol.subscription import (
    ApnsToken,
    FcmInstallation,
    FcmToken,
    base64url,
    from_base64,
    identity_of,
    is_p256_point,
    parse_subscription,
    subscription_json,
)
from pombo_push.providers.credentials import public_point
from tests.support.messages import browser_subscription

GOOD = browser_subscription()
POINT = from_base64(GOOD["keys"]["p256dh"])


def with_keys(**keys):
    return {**GOOD, "keys": {**GOOD["keys"], **keys}}


def test_keys_in_either_alphabet_padded_or_not_are_one_device():
    auth = b"\xfb\xef\xff" * 5 + b"x"
    spellings = [
        encode(auth).decode().rstrip(pad) for encode in (b64encode, urlsafe_b64encode) for pad in ("", "=")
    ]
    assert len(set(spellings)) == 4
    assert {parse_subscription(with_keys(auth=text)) for text in spellings} == {
        parse_subscription(with_keys(auth=spellings[0]))
    }
    assert parse_subscription(with_keys(auth=spellings[0])).auth == auth


def test_every_shape_that_browsers_send_is_one_device():
    absent = {"keys": GOOD["keys"], "endpoint": GOOD["endpoint"]}
    dated = {**GOOD, "expirationTime": 1_900_000_000_000}
    respelled = {**GOOD, "endpoint": GOOD["endpoint"].replace("fcm.googleapis.com", "FCM.googleapis.com:443")}
    shapes = [GOOD, absent, dated, respelled, {**GOOD, "unknown": [1]}, {**GOOD, "fcmToken": None}]
    parsed = [parse_subscription(form) for shape in shapes for form in (shape, json.dumps(shape, indent=2))]
    assert {identity_of(each) for each in parsed} == {GOOD["endpoint"]}
    assert parse_subscription(dated).expiration_ms == 1_900_000_000_000


@pytest.mark.parametrize(
    ("subscription", "field"),
    [
        (with_keys(p256dh=base64url(GOOD["keys"]["p256dh"].encode())), "keys.p256dh"),
        (with_keys(p256dh=base64url(POINT[:-1] + bytes([POINT[-1] ^ 1]))), "keys.p256dh"),
        (with_keys(p256dh=base64url(b"\x06" + POINT[1:])), "keys.p256dh"),
        (with_keys(p256dh=base64url(b"\x07" + POINT[1:])), "keys.p256dh"),
        (with_keys(p256dh="é" * 87), "keys.p256dh"),
        (with_keys(auth=None), "keys.auth"),
        ({**GOOD, "keys": {}}, "keys.p256dh"),
        ({"endpoint": GOOD["endpoint"]}, "keys"),
        ({**GOOD, "expirationTime": "soon"}, "expirationTime"),
        ({"fcmToken": 'a"}'}, "fcmToken"),
        ({"fcmToken": "a\n"}, "fcmToken"),
        ({"apnsToken": "../" + "a" * 61}, "apnsToken"),
        ({}, "endpoint"),
    ],
)
def test_a_refusal_names_the_field(subscription, field):
    with pytest.raises(Refused, match=field):
        parse_subscription(subscription)


@pytest.mark.parametrize(
    "endpoint",
    [
        "https://permanently-removed.invalid/fcm/send/x",
        "https://fcm.googleapis.com/fcm/send/abc…",
        "http://fcm.googleapis.com/x",
        "https://fcm.googleapis.com@example.org/x",
        "https://example.org\\.push.apple.com/x",
        "https://fcm.googleapis.com/x\r\nhost: y",
        "https://fcm.googleapis.com/x y",
        "https://fcm.googleapis.com:0/x",
        "https://fcm.googleapis.com:70000/x",
        "https://fcm.googleapis.com/" + "x" * 2048,
    ],
)
def test_bad_endpoints_are_refused(endpoint):
    with pytest.raises(Refused, match="endpoint"):
        parse_subscription({**GOOD, "endpoint": endpoint})


def test_native_tokens():
    assert parse_subscription({**GOOD, "fcmToken": "a:b"}) == FcmToken("a:b")
    assert parse_subscription({"fcmInstallationId": "abc"}) == FcmInstallation("abc")
    assert parse_subscription({"apnsToken": "AB" * 32}) == ApnsToken("ab" * 32)
    assert identity_of(FcmToken("abc")) != identity_of(FcmInstallation("abc"))
    assert "secret" not in repr([FcmToken("secret")])


@given(st.from_regex(r"/[!-\"$-~]{0,200}", fullmatch=True))
def test_a_path_is_kept_byte_for_byte(path):
    parsed = parse_subscription({**GOOD, "endpoint": "https://push.example:8443" + path})
    assert parsed.path == path
    assert parse_subscription(subscription_json(parsed)) == parsed


@given(st.integers(1, 2**255), st.integers(0, 64), st.integers(0, 255))
def test_the_curve_check_agrees_with_openssl(secret, at, flip):
    point = bytearray(public_point(ec.derive_private_key(secret, ec.SECP256R1()).public_key()))
    assert is_p256_point(bytes(point))
    point[at] ^= flip
    try:
        loads = bool(ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), bytes(point)))
    except ValueError:
        loads = False
    assert is_p256_point(bytes(point)) == loads
