"""The keys, all derived from the relay key, that keep a dump of Redis from showing anything."""

import hashlib
import os

import msgspec
import nacl.bindings
import nacl.hash
import xxhash
from coincurve import PrivateKey
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from nacl.encoding import RawEncoder

from pombo_push.protocol.subscription import Subscription, identity_of
from pombo_push.protocol.tags import Tag

ID_BYTES = 14
"""The most that fits Redis's 16-byte allocation for a field."""
_NONCE_BYTES = 12
_MASK_BYTES = 6
"""A masked time must stay exact as a Lua number, below 2**53."""


def _keyed_hash(key: bytes, data: bytes) -> bytes:
    """libsodium's generic hash, without the argument checks that make PyNaCl's six times as slow."""
    return hashlib.blake2b(data, digest_size=16, key=key).digest()


def derive(relay_key: PrivateKey, purpose: str, size: int = 32) -> bytes:
    return nacl.hash.blake2b(f"pombo-push/1/{purpose}".encode(), size, relay_key.secret, encoder=RawEncoder)


class Keyring:
    def __init__(self, relay_key: PrivateKey) -> None:
        self.check = derive(relay_key, "key-check", 16)[:8].hex()
        """Names the key without giving it away."""
        self._id_key = derive(relay_key, "device-id")
        self._mask_key = derive(relay_key, "time-mask")
        self._seed = int.from_bytes(derive(relay_key, "fingerprint")[:8])
        self._record_key = derive(relay_key, "record")
        # Opening runs once per push. OpenSSL keeps its context between calls and takes a third of the
        # time of PyNaCl's binding, for the same RFC 8439 bytes.
        self._decrypt = ChaCha20Poly1305(self._record_key).decrypt
        self._decode = msgspec.msgpack.Decoder(Subscription).decode

    def device_id(self, tag: Tag, subscription: Subscription) -> bytes:
        """Keyed per tag, so that one device's rows cannot be joined."""
        return _keyed_hash(self._id_key, (tag + identity_of(subscription)).encode())[:ID_BYTES]

    def masked_time(self, device_id: bytes, time_ms: int) -> int:
        """Lets Redis order one device's times without learning them."""
        return time_ms + int.from_bytes(_keyed_hash(self._mask_key, device_id)[:_MASK_BYTES])

    def fingerprint(self, message: bytes) -> bytes:
        """The same on every relay that shares the key, and not computable by a stranger."""
        return xxhash.xxh3_128_digest(message, self._seed)

    def seal(self, device_id: bytes, subscription: Subscription) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        plaintext = msgspec.msgpack.encode(subscription)
        return nonce + nacl.bindings.crypto_aead_chacha20poly1305_ietf_encrypt(
            plaintext, device_id, nonce, self._record_key
        )

    def open(self, device_id: bytes, record: bytes, start: int) -> Subscription | None:
        """The subscription sealed in `record[start:]`, or None if it is damaged."""
        body = start + _NONCE_BYTES
        try:
            subscription: Subscription = self._decode(
                self._decrypt(record[start:body], record[body:], device_id)
            )
        except (InvalidTag, ValueError):
            return None
        return subscription
