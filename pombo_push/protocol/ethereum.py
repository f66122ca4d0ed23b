"""The Ethereum primitives under both Pombo and Streamr: Keccak, addresses and personal signatures."""

import re

from coincurve import PrivateKey, PublicKey
from sha3 import keccak_256

from pombo_push.errors import ConfigError

_CURVE_ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141
_V_OFFSET = 27


def keccak(data: bytes) -> bytes:
    """Ethereum's Keccak-256, which pads differently from `hashlib.sha3_256`."""
    digest: bytes = keccak_256(data).digest()
    return digest


def address_bytes(key: PublicKey) -> bytes:
    return keccak(key.format(compressed=False)[1:])[-20:]


def address_of(key: PublicKey) -> str:
    """The key's address in lower case, as stream ids spell it."""
    return "0x" + address_bytes(key).hex()


def checksummed(address: str) -> str:
    """The address in EIP-55 mixed case."""
    digits = address[2:].lower()
    marks = keccak(digits.encode()).hex()
    return "0x" + "".join(d.upper() if m >= "8" else d for d, m in zip(digits, marks, strict=False))


def public_key_hex(key: PublicKey) -> str:
    """The compressed form that envelopes and stream metadata carry."""
    return "0x" + key.format().hex()


def _from_hex(text: str, pattern: str, expected: str) -> bytes:
    match = re.fullmatch(f"(?:0[xX])?({pattern})", text.strip())
    if match is None:
        raise ConfigError(f"expected {expected}")
    return bytes.fromhex(match[1])


def parse_address(text: str) -> str:
    return "0x" + _from_hex(text, "[0-9a-fA-F]{40}", "an address: 0x and 40 hex digits").hex()


def parse_private_key(text: str) -> PrivateKey:
    secret = _from_hex(text, "[0-9a-fA-F]{64}", "a secp256k1 private key: 0x and 64 hex digits")
    if not 0 < int.from_bytes(secret) < _CURVE_ORDER:
        raise ConfigError("the number is outside the range of secp256k1 private keys")
    return PrivateKey(secret)


def parse_public_key(text: str) -> PublicKey:
    expected = "a secp256k1 public key: 0x and 66 hex digits"
    point = _from_hex(text, "0[23][0-9a-fA-F]{64}|04[0-9a-fA-F]{128}", expected)
    try:
        return PublicKey(point)
    except ValueError:
        raise ConfigError("the public key is not a point on secp256k1") from None


def _personal_hash(message: bytes) -> bytes:
    return keccak(b"\x19Ethereum Signed Message:\n%d%b" % (len(message), message))


def sign_personal(key: PrivateKey, message: bytes) -> bytes:
    """An EIP-191 signature: r, s, and v as 27 or 28."""
    signature = key.sign_recoverable(_personal_hash(message), hasher=None)
    return signature[:64] + bytes([signature[64] + _V_OFFSET])


def recover_personal(signature: bytes, message: bytes) -> bytes | None:
    """The 20-byte address behind an EIP-191 signature, or None if it is no signature at all."""
    if len(signature) != 65 or signature[64] not in (0, 1, _V_OFFSET, _V_OFFSET + 1):
        return None
    compact = signature[:64] + bytes([signature[64] % _V_OFFSET])
    try:
        key = PublicKey.from_signature_and_message(compact, _personal_hash(message), hasher=None)
    except ValueError:
        return None
    return address_bytes(key)
