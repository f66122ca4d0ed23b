"""What a device registers: a Web Push subscription or a native token, in one spelling.

The records are also the stored form, as MessagePack arrays: changing a tag or the order of fields
changes the store's format.
"""

import re
from base64 import urlsafe_b64encode
from binascii import a2b_base64
from collections.abc import Mapping
from typing import Any

import msgspec

from pombo_push.protocol.decoding import decode
from pombo_push.protocol.refusal import Reason, Refused

MAX_ENDPOINT_CHARS = 2048
"""UnifiedPush allows 1,000 bytes, and Edge's endpoints, the longest from a browser, have about 500."""

# Tokens go into URLs and JSON bodies unescaped, so these alphabets are a safety boundary.
_FCM_TOKEN = re.compile(r"[A-Za-z0-9_:.\-]{1,1024}")
_APNS_TOKEN = re.compile(r"(?:[0-9a-fA-F]{2}){16,256}")
_ENDPOINT = re.compile(
    r"https://(?P<host>[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*|\[[0-9a-f:.]{2,45}\])"
    r"(?::(?P<port>[0-9]{1,5}))?(?P<path>[/?][!-\"$-~]*)?",
    re.IGNORECASE | re.ASCII,
)
_HTTPS_PORT = 443
_P256_P = 2**256 - 2**224 + 2**192 + 2**96 - 1
_P256_B = 0x5AC635D8AA3A93E7B3EBBD55769886BC651D06B0CC53B0F63BCE3C3E27D2604B
_STANDARD_ALPHABET = bytes.maketrans(b"-_", b"+/")


class _Record(msgspec.Struct, frozen=True, array_like=True, gc=False):
    def __repr__(self) -> str:
        # Whoever holds a token can push to the device, so none may reach a log by accident.
        return f"<{type(self).__name__}>"


class WebPushSubscription(_Record, frozen=True, tag=0):
    authority: str
    """Lower-case host, with a port only if it is not 443."""
    path: str
    """Path and query, byte for byte as the browser gave them."""
    p256dh: bytes
    auth: bytes
    expiration_ms: int | None = None

    @property
    def endpoint(self) -> str:
        return f"https://{self.authority}{self.path}"


class FcmToken(_Record, frozen=True, tag=1):
    token: str


class FcmInstallation(_Record, frozen=True, tag=2):
    """FCM's `fid` target."""

    token: str


class ApnsToken(_Record, frozen=True, tag=3):
    token: str
    """Lower-case hex."""


Subscription = WebPushSubscription | FcmToken | FcmInstallation | ApnsToken

_TOKEN_FIELDS: dict[type[FcmToken | FcmInstallation | ApnsToken], str] = {
    FcmToken: "fcmToken",
    FcmInstallation: "fcmInstallationId",
    ApnsToken: "apnsToken",
}
_OBJECT = msgspec.json.Decoder(dict[str, Any])


def parse_subscription(value: object) -> Subscription:
    """Read a subscription given as JSON text or as an object. `Refused` names the faulty field."""
    if isinstance(value, (str, bytes)):
        value = decode(_OBJECT, value, Reason.BAD_SUBSCRIPTION)
    if not isinstance(value, (dict, Mapping)):
        raise _bad("a subscription is a JSON object, or a string that holds one")
    for kind, field in _TOKEN_FIELDS.items():
        if token := value.get(field):
            pattern = _APNS_TOKEN if kind is ApnsToken else _FCM_TOKEN
            if not isinstance(token, str) or not pattern.fullmatch(token):
                raise _bad(f"{field} has the wrong length or characters")
            return kind(token.lower() if kind is ApnsToken else token)
    return _parse_web_push(value)


def subscription_fields(subscription: Subscription) -> dict[str, Any]:
    """The JSON object that an app would send."""
    if not isinstance(subscription, WebPushSubscription):
        return {_TOKEN_FIELDS[type(subscription)]: subscription.token}
    return {
        "endpoint": subscription.endpoint,
        "expirationTime": subscription.expiration_ms,
        "keys": {"p256dh": base64url(subscription.p256dh), "auth": base64url(subscription.auth)},
    }


def subscription_json(subscription: Subscription) -> str:
    return msgspec.json.encode(subscription_fields(subscription)).decode()


def identity_of(subscription: Subscription) -> str:
    """What makes two subscriptions one device: the endpoint or token, whatever the keys."""
    if isinstance(subscription, WebPushSubscription):
        return subscription.endpoint
    return f"{_TOKEN_FIELDS[type(subscription)]}:{subscription.token}"


def base64url(data: bytes) -> str:
    return urlsafe_b64encode(data).rstrip(b"=").decode()


def from_base64(text: str) -> bytes:
    """Decode either alphabet, padded or not. Raises `ValueError`."""
    bare = text.encode("ascii").rstrip(b"=").translate(_STANDARD_ALPHABET)
    return a2b_base64(bare + b"=" * (-len(bare) % 4), strict_mode=True)


def is_p256_point(point: bytes) -> bool:
    """The curve's equation, on an uncompressed point. Loading it as a key would slow an import by a fifth."""
    x, y = int.from_bytes(point[1:33]), int.from_bytes(point[33:])
    return point[0] == 4 and max(x, y) < _P256_P and (y * y - (x * x - 3) * x - _P256_B) % _P256_P == 0


def _bad(explanation: str) -> Refused:
    return Refused(Reason.BAD_SUBSCRIPTION, explanation)


def _parse_web_push(fields: Mapping[str, object]) -> WebPushSubscription:
    authority, path = _parse_endpoint(fields.get("endpoint"))
    keys = fields.get("keys")
    if not isinstance(keys, (dict, Mapping)):
        raise _bad("keys is missing")
    p256dh, auth = _parse_key(keys, "p256dh", 65), _parse_key(keys, "auth", 16)
    if not is_p256_point(p256dh):
        raise _bad("keys.p256dh is not a point on P-256")
    expiration = fields.get("expirationTime")
    if expiration is not None and not (isinstance(expiration, int | float) and 0 <= expiration < 2**53):
        raise _bad("expirationTime is neither null nor a time in milliseconds")
    return WebPushSubscription(authority, path, p256dh, auth, int(expiration) if expiration else None)


def _parse_endpoint(endpoint: object) -> tuple[str, str]:
    if not isinstance(endpoint, str):
        raise _bad("there is no endpoint, fcmToken, fcmInstallationId or apnsToken")
    if len(endpoint) > MAX_ENDPOINT_CHARS:
        raise _bad(f"endpoint is longer than {MAX_ENDPOINT_CHARS} characters")
    match = _ENDPOINT.fullmatch(endpoint)
    if match is None or not 0 < (port := int(match["port"] or _HTTPS_PORT)) < 2**16:
        raise _bad("endpoint is not an https URL in plain ASCII, without user name or fragment")
    host, path = match["host"].lower(), match["path"] or ""
    if host.endswith(".invalid"):
        raise _bad("endpoint is a placeholder: this browser has no push service")
    return host if port == _HTTPS_PORT else f"{host}:{port}", path if path.startswith("/") else "/" + path


def _parse_key(keys: Mapping[str, object], name: str, size: int) -> bytes:
    text = keys.get(name)
    try:
        if isinstance(text, str) and len(key := from_base64(text)) == size:
            return key
    except ValueError:
        pass
    raise _bad(f"keys.{name} is not {size} bytes in base64")
