"""RFC 8291: encrypts a payload to one browser.

http-ece does the same at a quarter more CPU, and is this module's oracle in the tests.
"""

import os

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from pombo_push.providers.credentials import public_point

PADDED_BYTES = 96
"""Every wake is padded to this, or its length would show the push service its `channelType`."""
OVERHEAD_BYTES = 86 + 16
"""The header, with salt and sender's key, and the authentication tag."""

_CURVE, _ECDH, _SHA256 = ec.SECP256R1(), ec.ECDH(), SHA256()
_RECORD_SIZE_AND_KEY_LENGTH = (4096).to_bytes(4) + bytes([65])


def record_of(plaintext: bytes) -> bytes:
    """The only record: the plaintext, the last record's delimiter, and padding."""
    return (plaintext + b"\2").ljust(PADDED_BYTES, b"\0")


def encrypt(record: bytes, p256dh: bytes, auth: bytes) -> bytes:
    """Raises `ValueError` if `p256dh` is not on the curve."""
    receiver = ec.EllipticCurvePublicKey.from_encoded_point(_CURVE, p256dh)
    # A fresh key each time: one key for a fan-out would show the push service who shares a tag.
    sender = ec.generate_private_key(_CURVE)
    point, salt = public_point(sender.public_key()), os.urandom(16)
    material = HKDF(_SHA256, 32, auth, b"WebPush: info\0" + p256dh + point).derive(
        sender.exchange(_ECDH, receiver)
    )
    # Key and nonce are each one block of HKDF-Expand under the same key, so they share its set-up.
    key = HMAC(HKDF.extract(_SHA256, salt, material), _SHA256)
    nonce = key.copy()
    key.update(b"Content-Encoding: aes128gcm\0\1")
    nonce.update(b"Content-Encoding: nonce\0\1")
    sealed = AESGCM(key.finalize()[:16]).encrypt(nonce.finalize()[:12], record, None)
    return b"".join((salt, _RECORD_SIZE_AND_KEY_LENGTH, point, sealed))
