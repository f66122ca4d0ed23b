"""RFC 8291: encrypts a payload to one browser.

Key agreement is most of a Web Push's cost. AWS-LC's, which qh3 exposes, takes a quarter less CPU than
cryptography's. That binding is internal to qh3, so it is pinned exactly and imported only here. http-ece,
on cryptography, is this module's oracle in the tests.
"""

import os
from collections.abc import Sequence

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from qh3._hazmat import CryptoError, ECDHP256KeyExchange

PADDED_BYTES = 96
"""Every wake is padded to this, or its length would show the push service its `channelType`."""
OVERHEAD_BYTES = 86 + 16
"""The header, with salt and sender's key, and the authentication tag."""

_SHA256 = SHA256()
_RECORD_SIZE_AND_KEY_LENGTH = (4096).to_bytes(4) + bytes([65])


def record_of(plaintext: bytes) -> bytes:
    """The only record: the plaintext, the last record's delimiter, and padding."""
    return (plaintext + b"\2").ljust(PADDED_BYTES, b"\0")


def encrypt(record: bytes, browsers: Sequence[tuple[bytes, bytes]]) -> list[bytes | None]:
    """A body for each browser's `p256dh` and `auth`, or None where `p256dh` is not on the curve.

    Each step is done for all before the next begins, which keeps its code and tables in the CPU's caches.
    """
    # A fresh key each time: one key for a fan-out would show the push service who shares a tag.
    senders = [ECDHP256KeyExchange() for _ in browsers]
    points = [sender.public_key() for sender in senders]
    secrets = [_agree(sender, p256dh) for sender, (p256dh, _) in zip(senders, browsers, strict=True)]
    return [
        _seal(record, secret, point, *browser) if secret else None
        for secret, point, browser in zip(secrets, points, browsers, strict=True)
    ]


def _agree(sender: ECDHP256KeyExchange, p256dh: bytes) -> bytes | None:
    try:
        return sender.exchange(p256dh)
    except CryptoError:
        return None


def _seal(record: bytes, secret: bytes, point: bytes, p256dh: bytes, auth: bytes) -> bytes:
    salt = os.urandom(16)
    material = HKDF(_SHA256, 32, auth, b"WebPush: info\0" + p256dh + point).derive(secret)
    # Key and nonce are each one block of HKDF-Expand under the same key, so they share its set-up.
    key = HMAC(HKDF.extract(_SHA256, salt, material), _SHA256)
    nonce = key.copy()
    key.update(b"Content-Encoding: aes128gcm\0\1")
    nonce.update(b"Content-Encoding: nonce\0\1")
    sealed = AESGCM(key.finalize()[:16]).encrypt(nonce.finalize()[:12], record, None)
    return b"".join((salt, _RECORD_SIZE_AND_KEY_LENGTH, point, sealed))
