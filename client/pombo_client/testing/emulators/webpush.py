"""A Web Push service (RFC 8030 and 8292) and the browsers behind it (RFC 8291)."""

import hmac
import re
import secrets
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from pombo_client.testing.emulators.flavours import FLAVOURS
from pombo_client.testing.emulators.records import Rejected, Request, Response
from pombo_client.testing.emulators.service import LOOPBACK, Clock, Device, Service
from pombo_client.testing.emulators.tls import Authority
from pombo_client.testing.emulators.tokens import decoded, encoded, verified

_DAY = 24 * 60 * 60
_HEADER_BYTES = 86
_SUBJECT = re.compile(r"(?:mailto:[^\s<>@:]+@|https://)[\w.-]+\.(?P<tld>[a-z]{2,})(?:[:/]\S*)?", re.I)
_PRIVATE_TLDS = ("local", "localhost", "invalid", "internal", "lan", "test")


class WebPushDevice(Device):
    def __init__(self, service: "WebPush", vapid_key: str | None, key: ec.EllipticCurvePrivateKey) -> None:
        self.vapid_key = vapid_key
        self.private_key = key
        self.auth = secrets.token_bytes(16)
        self.p256dh = key.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
        path = service.flavour.path.format(secrets.token_urlsafe(24))
        keys = {"p256dh": encoded(self.p256dh), "auth": encoded(self.auth)}
        super().__init__(
            service, path, {"endpoint": service.url + path, "expirationTime": None, "keys": keys}
        )

    def decrypt(self, body: bytes) -> bytes:
        """Raises `ValueError`, which says what is wrong with the body."""
        salt, record_size, sender = body[:16], int.from_bytes(body[16:20]), body[21:_HEADER_BYTES]
        record = body[_HEADER_BYTES:]
        if not record or body[20] != 65 or sender[0] != 4:
            raise ValueError("its keyid is not an uncompressed P-256 point, or no record follows")
        if len(record) > record_size:
            raise ValueError("it has more than one record")
        point = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), sender)
        shared = self.private_key.exchange(ec.ECDH(), point)
        material = _hkdf(self.auth, shared, b"WebPush: info\0" + self.p256dh + sender)
        key = _hkdf(salt, material, b"Content-Encoding: aes128gcm\0")[:16]
        nonce = _hkdf(salt, material, b"Content-Encoding: nonce\0")[:12]
        try:
            padded = AESGCM(key).decrypt(nonce, record, None).rstrip(b"\0")
        except InvalidTag:
            raise ValueError("it is not encrypted to this device's keys") from None
        if not padded.endswith(b"\2"):
            raise ValueError("its record does not end with the delimiter 0x02")
        return padded[:-1]


def _hkdf(salt: bytes, secret: bytes, info: bytes) -> bytes:
    return hmac.digest(hmac.digest(salt, secret, "sha256"), info + b"\1", "sha256")


class WebPush(Service):
    """One origin. Stricter than any real one: it also turns down what the browser could not decrypt."""

    def __init__(
        self, authority: Authority, now: Clock, flavour: str, http2: bool | None = None, host: str = LOOPBACK
    ) -> None:
        self.name = f"the {flavour} Web Push service"
        self.flavour = FLAVOURS[flavour]
        if not (self.flavour.http2 if http2 is None else http2):
            self.alpn = ("http/1.1",)
        super().__init__(authority, now, host)
        self.vapid_key: str | None = None
        """New devices are bound to this key, in base64url. Unbound ones take any key."""
        self.tokens: dict[tuple[str, str], dict[str, Any]] = {}
        """The claims of every well-signed JWT seen, by JWT and key."""
        self._sender_keys: set[bytes] = set()

    def device(
        self, *, vapid_key: str | None = None, private_key: ec.EllipticCurvePrivateKey | None = None
    ) -> WebPushDevice:
        key = private_key or ec.generate_private_key(ec.SECP256R1())
        return WebPushDevice(self, vapid_key or self.vapid_key, key)

    def _token_in(self, request: Request) -> str:
        return request.path

    def _error(self, status: int, reason: str | int | None, message: str) -> Response:
        return self.flavour.error(status, reason, message)

    def _fault(self, kind: str, message: str) -> Rejected:
        return Rejected(*self.flavour.answer(kind), message)

    def _accept(self, request: Request, device: Device | None) -> Response:
        if not isinstance(device, WebPushDevice):
            raise Rejected(404, None, "no subscription has this path")
        if device.gone_at is not None:
            raise Rejected(410, None, "push subscription has unsubscribed or expired.")
        if self.flavour.checks_headers:
            self._check_vapid(request, device)
            self._check_delivery(request.headers)
        device.deliver(self._plaintext(request, device), request)
        return self.flavour.accepted

    def _check_vapid(self, request: Request, device: WebPushDevice) -> None:
        scheme, _, rest = request.headers.get("authorization", "").partition(" ")
        fields = dict(part.strip().partition("=")[::2] for part in rest.split(","))
        if scheme.lower() != "vapid" or fields.keys() != {"t", "k"}:
            raise self._fault("no_vapid", "Authorization is not `vapid t=<JWT>, k=<key>`")
        self._check_claims(self._claims(fields["t"], fields["k"]), request.at)
        if device.vapid_key not in (None, fields["k"]):
            raise self._fault("mismatch", self.flavour.mismatch)
        if request.body[21:_HEADER_BYTES] == decoded(fields["k"]):
            raise self._fault("encryption", "the VAPID key doubles as the encryption key")

    def _claims(self, token: str, key: str) -> dict[str, Any]:
        if (token, key) not in self.tokens:
            try:
                if len(point := decoded(key)) != 65:
                    raise ValueError
                public = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), point)
            except ValueError:
                raise self._fault("vapid_key", "k is not an uncompressed P-256 point in base64url") from None
            try:
                self.tokens[token, key] = verified(token, public)[1]
            except ValueError as error:
                raise self._fault("vapid", f"invalid JWT: {error}") from None
        return self.tokens[token, key]

    def _check_claims(self, claims: dict[str, Any], now: float) -> None:
        if claims.get("aud") != self.url:
            raise self._fault("vapid", f"invalid JWT: aud is not {self.url}")
        if type(claims.get("exp")) is not int or not now < claims["exp"] <= now + _DAY:
            raise self._fault("vapid", "invalid JWT: exp is not a whole number within the next 24 hours")
        if self.flavour.checks_subject:
            subject = _SUBJECT.fullmatch(str(claims.get("sub")))
            if subject is None or subject["tld"].lower() in _PRIVATE_TLDS:
                raise self._fault("vapid", "invalid JWT: sub is not a public mailto: or https: address")

    def _check_delivery(self, headers: dict[str, str]) -> None:
        ttl, least = headers.get("ttl", ""), self.flavour.least_ttl
        if not re.fullmatch(r"[0-9]{1,10}", ttl) or int(ttl) < least:
            raise self._fault("ttl", f"TTL is not a whole number of at least {least}")
        if headers.get("urgency", "normal") not in ("very-low", "low", "normal", "high"):
            raise self._fault("urgency", "Urgency is none of very-low, low, normal and high")
        if (topic := headers.get("topic")) is not None:
            if not re.fullmatch(r"[A-Za-z0-9_-]{1,32}", topic):
                raise self._fault("topic", "Topic is not 1 to 32 base64url characters")
            if self.flavour.decodes_topic and len(topic) % 4 == 1:
                raise self._fault("topic", "Topic has a length that base64 cannot have")
        if "transfer-encoding" in headers or "expect" in headers:
            raise Rejected(400, None, "the body is chunked, or announced with Expect")

    def _plaintext(self, request: Request, device: WebPushDevice) -> bytes:
        headers, body = request.headers, request.body
        if len(body) > self.flavour.max_body:
            raise Rejected(413, None, f"the body is over {self.flavour.max_body} bytes")
        if headers.get("content-encoding") != "aes128gcm" or {"encryption", "crypto-key"} & headers.keys():
            raise self._fault("encryption", "the encoding is not aes128gcm alone")
        try:
            plaintext = device.decrypt(body)
        except ValueError as error:
            raise self._fault("encryption", f"the body cannot be decrypted: {error}") from None
        if (sender := body[21:_HEADER_BYTES]) in self._sender_keys:
            raise self._fault("encryption", "an earlier push was encrypted with the same sender key")
        self._sender_keys.add(sender)
        return plaintext
