"""The real `pombo-push run`, driven from outside as an operator could."""

import http.client
import json
import secrets
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path

from coincurve import PrivateKey
from prometheus_client.parser import text_string_to_metric_families

from bench.devices import Audience
from bench.processes import SENDER_CORE, BenchError, Meter, free_port, listens, running, wait_for
from bench.rig import Rig, Sample
from bench.sink import verify
from pombo_push.protocol.envelope import seal
from pombo_push.protocol.messages import Action, Registration

OURS = "pombo-push, with its Redis"
COMMAND = Path(sys.executable).with_name("pombo-push")

_WAKE_RATE = "6000"  # A lane is quiet again by the time that its fan-out is answered.
_LINES_AT_ONCE = 5000


class Relay:
    def __init__(self, rig: Rig, key: PrivateKey | None = None, **settings: str) -> None:
        self.key = key or PrivateKey()
        self.folder = rig.new_folder()
        self.pid = 0
        self.seconds_to_ready = 0.0
        self._rig = rig
        self._port = free_port()
        self._token = secrets.token_hex(16)
        self._admin = self.connect()
        self.settings = rig.sink.settings | {
            "RELAY_PRIVATE_KEY": "0x" + self.key.to_hex(),
            "WAKE_RATE_PER_MINUTE": _WAKE_RATE,
            "ADMIN_PORT": str(self._port),
            "ADMIN_TOKEN": self._token,
            "STREAMR_LISTEN": f"127.0.0.1:{free_port()}",
            **settings,
        }

    @contextmanager
    def started(self) -> Iterator["Relay"]:
        log, start = self.folder / "log", time.monotonic()
        with log.open("w") as output, closing(self._admin):
            options = {"cwd": self.folder, "stdout": output, "stderr": output}
            with running([COMMAND, "run"], SENDER_CORE, self.settings, **options) as process:
                try:
                    wait_for(lambda: self._is_ready(process), "the relay to be ready")
                    self.pid, self.seconds_to_ready = process.pid, time.monotonic() - start
                    yield self
                except (BenchError, OSError) as error:
                    raise BenchError(f"{error}\nThe relay's log ends:\n{log.read_text()[-2000:]}") from None

    def _is_ready(self, process: subprocess.Popen[str]) -> bool:
        if process.poll() is not None:
            raise BenchError("the relay ended")
        return listens(self._port) and self._exchange("/readyz")[0] == 200

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self._port, timeout=120)

    def _exchange(self, path: str, body: bytes | None = None) -> tuple[int, bytes]:
        self._admin.request("POST" if body else "GET", path, body, {"Authorization": f"Bearer {self._token}"})
        response = self._admin.getresponse()
        return response.status, response.read()

    def request(self, path: str, body: bytes | None = None) -> bytes:
        status, reply = self._exchange(path, body)
        if status != 200:
            raise BenchError(f"{path} answered {status}: {reply.decode()}")
        return reply

    def command(self, *arguments: str) -> bytes:
        return subprocess.check_output([COMMAND, *arguments], env=self.settings, cwd=self.folder)

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the series that have these labels."""
        families = text_string_to_metric_families(self.request("/metrics").decode())
        samples = (sample for family in families for sample in family.samples)
        found = [s for s in samples if s.name == f"pombo_push_{name}" and labels.items() <= s.labels.items()]
        if not found:
            raise BenchError(f"the relay has no metric {name} {labels}")
        return sum(sample.value for sample in found)

    def ingest(self, messages: Iterable[bytes]) -> None:
        lines = iter(messages)
        while batch := list(islice(lines, _LINES_AT_ONCE)):
            refused = json.loads(self.request("/admin/ingest", b"\n".join(batch)))["refused"]
            if refused.keys() - {"duplicate"}:  # Of two relays that hear a wake, one calls it a duplicate.
                raise BenchError(f"the relay refused {refused}")

    def registrations(self, audiences: Sequence[Audience]) -> Iterator[bytes]:
        for audience in audiences:
            for subscription in audience.subscriptions(self._rig.sink):
                plain = Registration(Action.REGISTER, audience.tag, subscription, int(time.time() * 1000))
                yield seal(plain.encode(), self.key.public_key, PrivateKey()).encode()

    def register(self, *audiences: Audience) -> None:
        self.ingest(self.registrations(audiences))

    def fan_out(self, *audiences: Audience) -> Sample:
        return fan_out(self._rig, [self], audiences, [self.pid])


def fan_out(rig: Rig, relays: Sequence[Relay], audiences: Sequence[Audience], pids: Sequence[int]) -> Sample:
    """Wake each audience's tag on every relay, as the stream would, and meter `pids` with their children."""
    wakes = rig.wakes.on([audience.tag for audience in audiences])
    count = sum(audience.size for audience in audiences)
    meter, start = Meter(*pids), time.time()
    for relay in relays:
        relay.ingest(wakes)
    log = rig.sink.wait(count)
    cpu = meter.when_quiet()
    return Sample.of(count, cpu, start, verify(log, chain.from_iterable(a.numbers for a in audiences)))
