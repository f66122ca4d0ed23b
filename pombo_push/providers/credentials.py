"""The providers' keys, read in whatever form people paste them. No error quotes a key."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from pombo_push.errors import ConfigError
from pombo_push.protocol.subscription import base64url, from_base64

MAX_FILE_BYTES = 64 * 1024
GOOGLE_TOKEN_URI = "https://oauth2.googleapis.com/token"

_SCALAR_BYTES = 32
_PEM_BODY = re.compile(r"-----BEGIN [A-Z ]*KEY-----(.*?)-----END", re.DOTALL)
# Line breaks as configuration tools leave them: real, turned to spaces, or escaped once or more.
_BREAKS = re.compile(r"\\+[nr]|\s")
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{40,}={0,2}")
_APPLE_ID = re.compile(r"[A-Z0-9]{10}")
_BUNDLE_ID = re.compile(r"(?=.*[A-Za-z])[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)+")
_CONTACT = re.compile(r"mailto:[^\s<>@:]+@(?P<mail>[\w.-]+)|https://(?P<web>[\w.-]+)(?::\d+)?(?:/[^\s<>]*)?")
_LOCAL_DOMAINS = (
    "localhost",
    "local",
    "localdomain",
    "invalid",
    "internal",
    "lan",
    "home",
    "test",
    "example",
)


def public_point(key: ec.EllipticCurvePublicKey) -> bytes:
    return key.public_bytes(serialization.Encoding.X962, serialization.PublicFormat.UncompressedPoint)


@dataclass(frozen=True, eq=False)
class VapidKey:
    key: ec.EllipticCurvePrivateKey = field(repr=False)

    @classmethod
    def generate(cls) -> "VapidKey":
        return cls(ec.generate_private_key(ec.SECP256R1()))

    @classmethod
    def load(cls, private: str, public: str | None = None) -> "VapidKey":
        """Read raw base64, base64 DER, PEM, or the path of a file that holds one of them."""
        fix = "give the P-256 private key that the apps were built for, in base64url or PEM, or its path"
        loaded = cls(_load_p256("VAPID_PRIVATE_KEY", private, fix))
        if public and not _key_bytes("VAPID_PUBLIC_KEY", public).endswith(from_base64(loaded.public_text)):
            raise ConfigError(
                "VAPID_PUBLIC_KEY is not the public half of VAPID_PRIVATE_KEY: copy both from the same pair"
            )
        return loaded

    @property
    def private_text(self) -> str:
        return base64url(self.key.private_numbers().private_value.to_bytes(_SCALAR_BYTES))

    @property
    def public_text(self) -> str:
        """The `applicationServerKey` that browsers subscribe with."""
        return base64url(public_point(self.key.public_key()))


def vapid_subject(email: str) -> str:
    """`VAPID_EMAIL` as the token's `sub`: a bare address gains `mailto:`."""
    text = _unquoted(email)
    if not text.startswith("https://"):
        text = "mailto:" + re.sub(r"^(mailto:\s*)+", "", text, flags=re.IGNORECASE)
        # Apple refuses the spaces and brackets of `Name <address>`.
        text = re.sub(r"^mailto:.*<\s*(?:mailto:)?(.*?)\s*>$", r"mailto:\1", text)
    if not _CONTACT.fullmatch(text):
        raise ConfigError("VAPID_EMAIL must be a mail address, such as ops@example.org, or an https URL")
    return text


def contact_problem(subject: str) -> str | None:
    """Why Apple would answer `BadJwtToken` to this `sub`. The other services accept any."""
    match = _CONTACT.fullmatch(subject)
    domain = (match["mail"] or match["web"]).lower() if match else ""
    name, _, top_level = domain.rpartition(".")
    if name and top_level[:1].isalpha() and top_level not in _LOCAL_DOMAINS:
        return None
    return "VAPID_EMAIL is not an address at a public domain, so Apple will refuse every Web Push: set one"


@dataclass(frozen=True)
class ServiceAccount:
    project_id: str
    client_email: str
    private_key: str = field(repr=False)
    """PKCS#8 PEM."""
    private_key_id: str | None = None
    token_uri: str = GOOGLE_TOKEN_URI

    @classmethod
    def load(cls, text_or_path: str) -> "ServiceAccount":
        fields = _account_fields(text_or_path)
        for name in ("project_id", "client_email", "private_key"):
            if not fields.get(name):
                raise _bad_account(f"has no {name}")
        if not re.fullmatch(r"[\w.:-]+", fields["project_id"], re.ASCII):
            raise _bad_account("has a project_id that is not a project's id")
        token_uri = fields.get("token_uri") or GOOGLE_TOKEN_URI
        if not re.fullmatch(r"https://[!-~]+", token_uri):
            raise _bad_account("has a token_uri that is not an https URL")
        key = _private_key(_decode(fields["private_key"]))
        if not isinstance(key, rsa.RSAPrivateKey):
            raise _bad_account("has a private_key that is cut short, damaged or not RSA")
        return cls(
            fields["project_id"], fields["client_email"], _pem(key), fields.get("private_key_id"), token_uri
        )


@dataclass(frozen=True)
class ApnsKey:
    private_key: str = field(repr=False)
    """PKCS#8 PEM."""
    key_id: str
    team_id: str
    topic: str

    @classmethod
    def load(cls, key: str | None, key_id: str | None, team_id: str | None, topic: str | None) -> "ApnsKey":
        given = {"APNS_KEY": key, "APNS_KEY_ID": key_id, "APNS_TEAM_ID": team_id, "APNS_TOPIC": topic}
        values = {name: _unquoted(value or "") for name, value in given.items()}
        if missing := [name for name, value in values.items() if not value]:
            raise ConfigError(f"{', '.join(missing)} must be set too: APNs needs all of {', '.join(given)}")
        for name in ("APNS_KEY_ID", "APNS_TEAM_ID"):
            if not _APPLE_ID.fullmatch(values[name]):
                raise ConfigError(f"{name} must be the 10 capitals and digits that Apple's portal shows")
        if not _BUNDLE_ID.fullmatch(values["APNS_TOPIC"]):
            raise ConfigError("APNS_TOPIC must be the app's bundle id, such as org.example.app")
        private = _load_p256("APNS_KEY", values["APNS_KEY"], "give the text or the path of Apple's .p8 file")
        return cls(_pem(private), values["APNS_KEY_ID"], values["APNS_TEAM_ID"], values["APNS_TOPIC"])


def _unquoted(text: str) -> str:
    """Docker's env files and some dashboards keep the quotes as part of a value."""
    text = text.strip().removeprefix("\ufeff")
    return text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _read(path: str) -> str | None:
    """The text of the file, or None if there is no such file to read."""
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_FILE_BYTES)
    except (OSError, ValueError, RuntimeError):
        return None
    # PowerShell's `>` saves UTF-16, with the mark that JSON's own rule recognises.
    return _unquoted(data.decode(json.detect_encoding(data), "replace"))


def _decode(text: str) -> bytes:
    """The bytes in PEM or base64 text; none if it is neither."""
    match = _PEM_BODY.search(text)
    try:
        return from_base64(_BREAKS.sub("", match[1] if match else text))
    except ValueError:
        return b""


def _key_bytes(setting: str, value: str) -> bytes:
    text = _unquoted(value)
    if (content := _read(text)) is not None:
        return _decode(content)
    if "-----" not in text and not _BASE64.fullmatch(_BREAKS.sub("", text)):
        raise ConfigError(f"{setting} is neither a key in base64 or PEM nor the path of a readable file")
    return _decode(text)


def _private_key(data: bytes) -> PrivateKeyTypes | None:
    try:
        if len(data) == _SCALAR_BYTES:
            return ec.derive_private_key(int.from_bytes(data), ec.SECP256R1())
        return serialization.load_der_private_key(data, None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return None


def _load_p256(setting: str, value: str, fix: str) -> ec.EllipticCurvePrivateKey:
    key = _private_key(_key_bytes(setting, value))
    if key is None:
        raise ConfigError(f"{setting} is cut short, encrypted or not a private key: {fix}")
    if not (isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP256R1)):
        raise ConfigError(f"{setting} is not a P-256 key: {fix}")
    return key


def _pem(key: PrivateKeyTypes) -> str:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()


def _bad_account(problem: str) -> ConfigError:
    return ConfigError(
        f"FCM_SERVICE_ACCOUNT {problem}: give the path or the text of the JSON key file from"
        " Firebase's Project settings, Service accounts"
    )


def _account_fields(value: str) -> dict[str, str]:
    text: str | None = _unquoted(value)
    if text and not text.startswith("{"):
        text = _read(text)
    if text is None:
        raise _bad_account("is neither JSON nor the path of a readable file")
    try:
        if re.match(r'\{(\s|\\+[nr])*\\"', text):  # The whole file, escaped as one JSON string.
            text = str(json.loads(f'"{text}"', strict=False))
        fields = json.loads(text, strict=False)  # Not strict: the key's line breaks may be real.
    except (ValueError, RecursionError):
        raise _bad_account("is not valid JSON") from None
    if not isinstance(fields, dict) or fields.get("type") != "service_account":
        raise _bad_account("is not a service account's key (google-services.json is the app's file)")
    return {name: value for name, value in fields.items() if isinstance(value, str)}
