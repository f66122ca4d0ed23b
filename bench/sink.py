"""nginx in the place of APNs, FCM and a Web Push service, and the witness that every push arrived."""

import ipaddress
import json
import os
import re
import secrets
import shutil
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding

from bench.processes import OTHER_CORES, BenchError, free_port, listens, running, wait_for
from pombo_client.testing.emulators.tls import pem_of
from pombo_push.providers.credentials import VapidKey

PROVIDERS = {"apns": "APNs", "fcm": "FCM", "webpush": "Web Push"}
STREAMS = {"apns": 1000, "fcm": 100, "webpush": 100}
"""Streams on one connection, near what Apple and Google allow."""
ACCESS_TOKEN = "ya29.c." + secrets.token_urlsafe(1024)[:1017]
"""As long as a service account's."""

_ECHO_MODULE = "/usr/lib/nginx/modules/ngx_http_echo_module.so"
_SILENCE_SECONDS = 40
_HALF_A_TICK = 0.0005  # nginx rounds its clock down to the millisecond.


class Delivery(NamedTuple):
    """Unix times."""

    last_arrival: float
    last_reply: float


class Sink:
    def __init__(self, folder: Path) -> None:
        self.ports = {provider: free_port() for provider in PROVIDERS}
        self.authorities = {provider: f"127.0.0.1:{port}" for provider, port in self.ports.items()}
        self._folder = folder
        self._log = folder / "pushes.log"
        self._read_up_to = 0
        self.settings = self._make_settings()
        """Points the relay, and every peer, at the sink."""

    @contextmanager
    def serving(self) -> Iterator["Sink"]:
        values = {"ECHO_MODULE": _ECHO_MODULE, "ACCESS_TOKEN": ACCESS_TOKEN}
        for provider, port in self.ports.items():
            values |= {provider.upper(): str(port), f"{provider.upper()}_STREAMS": str(STREAMS[provider])}
        template = Path(__file__).with_name("nginx.conf").read_text()
        (self._folder / "nginx.conf").write_text(re.sub("@([A-Z_]+)@", lambda m: values[m[1]], template))
        _write_certificate(self._folder)
        nginx = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin") or "nginx"
        with running([nginx, "-p", self._folder, "-c", "nginx.conf", "-e", "stderr"], OTHER_CORES):
            wait_for(lambda: listens(self.ports["webpush"]), "nginx", 10)
            yield self

    def wait(self, count: int) -> bytes:
        """The log of the next `count` pushes or more. Reads lazily, so as to leave the core to nginx."""
        chunks: list[bytes] = []
        lines, heard = 0, time.monotonic()
        with self._log.open("rb") as log:
            log.seek(self._read_up_to)
            while lines < count or not chunks[-1].endswith(b"\n"):
                if chunk := log.read():
                    chunks.append(chunk)
                    lines += chunk.count(b"\n")
                    heard = time.monotonic()
                elif time.monotonic() - heard > _SILENCE_SECONDS:
                    self._read_up_to = log.tell()
                    raise BenchError(f"the sink got {lines} of {count} pushes")
                else:
                    time.sleep(0.005)
            self._read_up_to = log.tell()
        return b"".join(chunks)

    def _make_settings(self) -> dict[str, str]:
        vapid = VapidKey.generate()
        account = {
            "type": "service_account",
            "project_id": "bench",
            "client_email": "bench@bench.iam.gserviceaccount.com",
            "private_key": pem_of(rsa.generate_private_key(65537, 2048)),
            "token_uri": f"https://{self.authorities['fcm']}/token",
        }
        return {
            "SSL_CERT_FILE": str(self._folder / "sink.pem"),
            "WEBPUSH_HOSTS": self.authorities["webpush"],
            "VAPID_PUBLIC_KEY": vapid.public_text,
            "VAPID_PRIVATE_KEY": vapid.private_text,
            "VAPID_EMAIL": "ops@example.org",
            "FCM_URL": f"https://{self.authorities['fcm']}",
            "FCM_SERVICE_ACCOUNT": json.dumps(account),
            "APNS_URL": f"https://{self.authorities['apns']}",
            "APNS_KEY": pem_of(ec.generate_private_key(ec.SECP256R1())),
            "APNS_KEY_ID": "BENCHKEY01",
            "APNS_TEAM_ID": "BENCHTEAM1",
            "APNS_TOPIC": "org.example.bench",
        }


def verify(log: bytes, numbers: Iterable[int]) -> Delivery:
    """Raises unless the log holds one accepted push for each device number, and nothing else."""
    fields = log.split()
    replies, waits, statuses, devices = (fields[column::4] for column in range(4))
    if refused := set(statuses) - {b"200", b"201"}:
        raise BenchError(f"the sink answered {b', '.join(refused).decode()}")
    got, wanted = Counter(devices), Counter(b"%08x" % number for number in numbers)
    if got.items() != wanted.items():
        raise BenchError(f"{(wanted - got).total()} pushes are missing, {(got - wanted).total()} unasked")
    last_arrival = max(float(reply) - float(wait) for reply, wait in zip(replies, waits, strict=True))
    return Delivery(last_arrival + _HALF_A_TICK, float(replies[-1]) + _HALF_A_TICK)


def _write_certificate(folder: Path) -> None:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=Benchmark sink")
    now, day = datetime.now(UTC), timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, critical=False).sign(key, SHA256())
    (folder / "sink.pem").write_bytes(certificate.public_bytes(Encoding.PEM))
    (folder / "sink.key").write_text(pem_of(key))
