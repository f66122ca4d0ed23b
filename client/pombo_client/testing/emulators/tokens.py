"""Reads and verifies JSON Web Tokens, with no library that a sender might sign them with."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature
from cryptography.hazmat.primitives.hashes import SHA256

from pombo_client.testing.emulators.records import json_object


def encoded(data: bytes) -> str:
    return urlsafe_b64encode(data).decode().rstrip("=")


def decoded(text: str) -> bytes:
    """Unpadded base64url and nothing else. Raises `ValueError`."""
    if not re.fullmatch(r"[A-Za-z0-9_-]*", text) or len(text) % 4 == 1:
        raise ValueError("it is not unpadded base64url")
    return urlsafe_b64decode(text + "==")


def verified(
    token: str, key: ec.EllipticCurvePublicKey | rsa.RSAPublicKey
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The token's header and claims. A `ValueError` says what is wrong with it."""
    parts = [decoded(part) for part in token.split(".")]
    if len(parts) != 3 or (header := json_object(parts[0])) is None or not (claims := json_object(parts[1])):
        raise ValueError("it is not two JSON objects and a signature")
    algorithm = "RS256" if isinstance(key, rsa.RSAPublicKey) else "ES256"
    if header.get("alg") != algorithm:
        raise ValueError(f"its alg is not {algorithm}")
    signed, signature = token.rpartition(".")[0].encode(), parts[2]
    try:
        if isinstance(key, rsa.RSAPublicKey):
            key.verify(signature, signed, padding.PKCS1v15(), SHA256())
        elif len(signature) == 64:
            der = encode_dss_signature(int.from_bytes(signature[:32]), int.from_bytes(signature[32:]))
            key.verify(der, signed, ec.ECDSA(SHA256()))
        else:
            raise ValueError("its signature is not r and s in 64 bytes")
    except InvalidSignature:
        raise ValueError("its signature is by another key") from None
    return header, claims
