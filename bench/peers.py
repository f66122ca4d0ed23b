"""The senders that we are compared with.

Each is a process that is started with a name and a JSON file of subscriptions, and finds the sink under the
relay's own setting names. For each number on its standard input it pushes to that many devices, over the
connections that it kept, and prints how many pushes were accepted.
"""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from bench.devices import Audience
from bench.processes import SENDER_CORE, BenchError, Meter, running
from bench.rig import Rig, Sample
from bench.sink import ACCESS_TOKEN, STREAMS, verify
from pombo_push.protocol.subscription import subscription_fields

IN_FLIGHT = 1000
_HERE = Path(__file__).parent
_H2LOAD_REPEATS = 10  # It cannot be kept warm, so its start and handshake are spread thin.


class Peer(NamedTuple):
    label: str
    runtime: str
    name: str


def go_sender(provider: str) -> Peer:
    return Peer("Go, lean sender", "go", provider)


LIBRARIES = {
    "apns": [Peer("Node, @parse/node-apn", "node", "node-apn"), Peer("Python, aioapns", "python", "aioapns")],
    "fcm": [
        Peer("Node, firebase-admin", "node", "firebase-admin"),
        Peer("Python, firebase-admin", "python", "firebase-admin"),
    ],
    "webpush": [Peer("Node, web-push", "node", "web-push"), Peer("Python, pywebpush", "python", "pywebpush")],
}
IN_TURN = Peer("Node, web-push, one at a time", "node", "web-push-in-turn")


class RunningPeer(NamedTuple):
    rig: Rig
    process: subprocess.Popen[str]
    audience: Audience

    def fan_out(self) -> Sample:
        assert self.process.stdin
        assert self.process.stdout
        count = self.audience.size
        meter, start = Meter(self.process.pid), time.time()
        print(count, file=self.process.stdin, flush=True)
        if (accepted := self.process.stdout.readline().strip()) != str(count):
            raise BenchError(f"{self.process.args!r} had {accepted or 'none'} of {count} pushes accepted")
        cpu = meter.when_quiet()
        return Sample.of(count, cpu, start, verify(self.rig.sink.wait(count), self.audience.numbers))


@contextmanager
def start_peer(rig: Rig, peer: Peer, audience: Audience) -> Iterator[RunningPeer]:
    (provider,) = audience.providers
    devices = rig.new_folder() / "devices.json"
    devices.write_text(json.dumps([subscription_fields(s) for s in audience.subscriptions(rig.sink)]))
    settings = rig.sink.settings | {
        "NODE_EXTRA_CA_CERTS": rig.sink.settings["SSL_CERT_FILE"],
        "FCM_ACCESS_TOKEN": ACCESS_TOKEN,
        "FCM_PROJECT": "bench",
        "IN_FLIGHT": str(IN_FLIGHT),
        "STREAMS": str(STREAMS[provider]),
    }
    command = [*_program(rig, peer.runtime), peer.name, devices]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with running(command, SENDER_CORE, settings, cwd=_HERE.parent, **pipes) as process:
        yield RunningPeer(rig, process, audience)


def _program(rig: Rig, runtime: str) -> list[str | Path]:
    if runtime == "node":
        return ["node", "--max-semi-space-size=64", _HERE / "js" / "send.js"]
    if runtime == "python":
        return [sys.executable, "-Wignore::DeprecationWarning", "-m", "bench.python_peers"]
    binary = rig.folder / "go-sender"
    if not binary.exists():
        subprocess.run(["go", "build", "-buildvcs=false", "-o", binary], cwd=_HERE / "go", check=True)
    return [binary]


def h2load(rig: Rig, audience: Audience) -> Sample:
    """The floor: libnghttp2 from C, repeating one ready-made APNs request."""
    device = subscription_fields(next(audience.subscriptions(rig.sink)))["apnsToken"]
    count = audience.size * _H2LOAD_REPEATS
    body = rig.folder / "body.json"
    body.write_text("x" * 140)
    headers = [f"authorization: bearer {ACCESS_TOKEN[:200]}", "apns-topic: org.example.bench"]
    command = ["h2load", f"-n{count}", f"-m{IN_FLIGHT}", f"-d{body}", *(f"-H{header}" for header in headers)]
    url = f"{rig.sink.settings['APNS_URL']}/3/device/{device}"
    before, start = _ended_children_cpu(), time.time()
    with running([*command, url], SENDER_CORE, stdout=subprocess.DEVNULL) as process:
        process.wait(120)
    cpu = _ended_children_cpu() - before
    return Sample.of(count, cpu, start, verify(rig.sink.wait(count), [audience.numbers[0]] * count))


def _ended_children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
