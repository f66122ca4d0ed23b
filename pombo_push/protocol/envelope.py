"""Sealed envelopes: ECDH on secp256k1, HKDF-SHA256 and AES-256-GCM."""

import os
from base64 import b64decode, b64encode
from collections.abc import Iterable

import msgspec
from coincurve import PrivateKey, PublicKey
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from pombo_push.protocol.refusal import Reason, Refused

VERSION = 1
_IV_BYTES = 12


class Envelope(msgspec.Struct, frozen=True):
    epk: bytes
    iv: bytes
    ct: bytes

    @classmethod
    def from_fields(cls, v: object, epk: object, iv: object, ct: object) -> "Envelope":
        if type(v) is not int or v != VERSION:
            raise Refused(Reason.BAD_ENVELOPE, f"v is not {VERSION}")
        if not (isinstance(epk, str) and isinstance(iv, str) and isinstance(ct, str)):
            raise Refused(Reason.BAD_ENVELOPE, "epk, iv and ct must be strings")
        try:
            point = bytes.fromhex(epk.removeprefix("0x"))
            envelope = cls(point, b64decode(iv, validate=True), b64decode(ct, validate=True))
        except ValueError:
            raise Refused(Reason.BAD_ENVELOPE, "epk is not hex, or iv or ct is not base64") from None
        if len(envelope.iv) != _IV_BYTES:
            raise Refused(Reason.BAD_ENVELOPE, f"iv is not {_IV_BYTES} bytes")
        return envelope

    def encode(self) -> bytes:
        return msgspec.json.encode(
            {
                "type": "sealed",
                "v": VERSION,
                "epk": "0x" + self.epk.hex(),
                "ct": b64encode(self.ct).decode(),
                "iv": b64encode(self.iv).decode(),
            }
        )


def _cipher(ours: PrivateKey, theirs: PublicKey) -> AESGCM:
    # coincurve's ecdh() hashes the point; the apps use its bare X coordinate.
    shared_x = theirs.multiply(ours.secret).format()[1:]
    return AESGCM(HKDF(SHA256(), 32, b"pombo-push-sealed-v1", b"aes-256-gcm").derive(shared_x))


def seal(plaintext: bytes, relay_key: PublicKey, one_time_key: PrivateKey) -> Envelope:
    """Seal to the relay. The apps also sign the Streamr message with `one_time_key`."""
    iv = os.urandom(_IV_BYTES)
    return Envelope(
        one_time_key.public_key.format(), iv, _cipher(one_time_key, relay_key).encrypt(iv, plaintext, None)
    )


def unseal(envelope: Envelope, relay_keys: Iterable[PrivateKey]) -> bytes:
    """Open with the first key that fits; there are two during a changeover."""
    try:
        point = PublicKey(envelope.epk)
    except ValueError:
        raise Refused(Reason.BAD_ENVELOPE, "epk is not a point on secp256k1") from None
    for key in relay_keys:
        try:
            return _cipher(key, point).decrypt(envelope.iv, envelope.ct, None)
        except InvalidTag:
            continue
    raise Refused(Reason.CANNOT_OPEN, "the envelope is damaged, or sealed to another relay's key")
