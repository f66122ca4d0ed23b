"""Turns what a push service hands a device into a `Payload`."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from pombo_push.protocol.decoding import decode
from pombo_push.protocol.messages import MAX_MESSAGE_BYTES, ChannelType, Payload
from pombo_push.protocol.refusal import Reason, Refused
from pombo_push.protocol.subscription import base64url
from pombo_push.protocol.tags import parse_tag

PushData = Payload | Mapping[str, Any] | str | bytes

_OBJECT = msgspec.json.Decoder(dict[str, Any])


def read_payload(data: PushData) -> Payload:
    """Read a decrypted Web Push body, FCM's `data` or an APNs body. Raises `Refused`."""
    if isinstance(data, Payload):
        return data
    if isinstance(data, str | bytes):
        _check_size(data)
        data = decode(_OBJECT, data, Reason.MALFORMED, Reason.NOT_JSON)
    if data.get("type") != "wake":
        raise Refused(Reason.UNKNOWN_TYPE, "the push is not a wake")
    try:
        # FCM carries every value as a string.
        timestamp = msgspec.convert(data.get("timestamp"), int, strict=False)
    except (msgspec.ValidationError, UnicodeError):
        raise Refused(Reason.MALFORMED, "the push's timestamp is not a whole number") from None
    return Payload(parse_tag(data.get("tag")), ChannelType(data.get("channelType", "")), timestamp)


def _check_size(data: str | bytes) -> None:
    if len(data) > MAX_MESSAGE_BYTES:
        raise Refused(Reason.TOO_LARGE, f"a push has at most {MAX_MESSAGE_BYTES} bytes")


@dataclass(frozen=True, repr=False)
class WebPushKeys:
    """A Web Push receiver's secrets, for a device that is not a browser, as with UnifiedPush."""

    private_key: ec.EllipticCurvePrivateKey = field(
        default_factory=lambda: ec.generate_private_key(ec.SECP256R1())
    )
    auth: bytes = field(default_factory=lambda: secrets.token_bytes(16))

    def subscription(self, endpoint: str) -> dict[str, Any]:
        """What to register, given the endpoint that the push service assigned."""
        point = self.private_key.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
        return {"endpoint": endpoint, "keys": {"p256dh": base64url(point), "auth": base64url(self.auth)}}

    def decrypt(self, body: bytes) -> Payload:
        """Raises `Refused`."""
        import http_ece

        _check_size(body)
        try:
            plaintext = http_ece.decrypt(body, private_key=self.private_key, auth_secret=self.auth)
        except (http_ece.ECEException, ValueError, IndexError):
            raise Refused(Reason.CANNOT_OPEN, "the push is damaged, or encrypted to other keys") from None
        return read_payload(plaintext)
