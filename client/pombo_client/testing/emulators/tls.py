"""A throwaway certificate authority, whose key never leaves memory."""

import ipaddress
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

_LIFE = timedelta(days=90)


def pem_of(key: ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey) -> str:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


class Authority:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string("CN=Pombo test authority")
        signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        self.file = folder / "ca.pem"
        self.file.write_text(
            self._issue(self._name, self._key, x509.BasicConstraints(True, 0), signs_certificates)
        )

    def server_context(self, host: str, alpn: list[str]) -> ssl.SSLContext:
        key = ec.generate_private_key(ec.SECP256R1())
        names = x509.SubjectAlternativeName(_general_name(name) for name in {host, "localhost", "127.0.0.1"})
        subject = x509.Name.from_rfc4514_string("CN=Pombo emulator")
        # The ssl module loads keys from files only.
        chain = self._folder / "server.pem"
        chain.write_text(pem_of(key) + self._issue(subject, key, names))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(chain)
        context.set_alpn_protocols(alpn)
        chain.unlink()
        return context

    def _issue(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *more: x509.ExtensionType) -> str:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - _LIFE, now + _LIFE
        )
        # Python 3.13 verifies strictly, and wants both key identifiers.
        for identifier in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            builder = builder.add_extension(identifier, critical=False)
        for extension in more:
            builder = builder.add_extension(extension, not isinstance(extension, x509.SubjectAlternativeName))
        return builder.sign(self._key, SHA256()).public_bytes(Encoding.PEM).decode()


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
