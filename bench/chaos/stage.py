"""Real relays on one Redis, the sinks that they push to, and the records that the checker reads."""

import asyncio
import json
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Self

import aiohttp
from coincurve import PrivateKey
from cryptography.hazmat.primitives.asymmetric import ec

from bench.chaos import checker
from bench.chaos.sink import KINDS, Push, Sink, now_ms
from pombo_client.testing.emulators.oauth import OAuth
from pombo_client.testing.emulators.tls import Authority, pem_of
from pombo_push.errors import Unavailable
from tests.support.fleet import Fleet, metrics
from tests.support.messages import sealed, wake

_REGISTRATIONS_AT_ONCE = 500
_POLL_SECONDS = 0.2


async def not_before(moment: float) -> None:
    """Yields to the loop only if it has to wait, so that a sender that has fallen behind catches up."""
    if (wait := moment - time.monotonic()) > 0:
        await asyncio.sleep(wait)


class Device(NamedTuple):
    name: str
    tag: str
    kind: str
    live: bool = True


class Stage:
    def __init__(self, folder: Path, redis_url: str, seed: int, relays: int = 2, **settings: str) -> None:
        self.folder = folder
        self.watchers: dict[str, Callable[[Push], None]] = {}
        """By device."""
        self.sinks = {kind: Sink(kind, self._pushed, random.Random(f"{seed} {kind}")) for kind in KINDS}
        self.wakes: Counter[str] = Counter()
        """Accepted, by the way in; and `unconfirmed`."""
        self._relays = relays
        self._settings = {"REDIS_URL": redis_url, "WAKE_RATE_PER_MINUTE": "20", **settings}
        self._names = count()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            self._files = {
                name: stack.enter_context((self.folder / f"{name}.jsonl").open("w"))
                for name in ("devices", "wakes", "pushes")
            }
            settings = await self._start_services(stack) | self._settings
            self.fleet = await stack.enter_async_context(Fleet(self.folder, self._relays, settings))
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def _start_services(self, stack: AsyncExitStack) -> dict[str, str]:
        authority = Authority(self.folder)
        oauth = OAuth(authority, time.time)
        await oauth.start()
        stack.push_async_callback(oauth.stop)
        for sink in self.sinks.values():
            stack.callback((await sink.listen(authority.server_context("127.0.0.1", ["h2"]))).close)
        return {
            "SSL_CERT_FILE": str(authority.file),
            "WEBPUSH_HOSTS": self.sinks["webpush"].authority,
            "FCM_URL": f"https://{self.sinks['fcm'].authority}",
            "FCM_SERVICE_ACCOUNT": json.dumps(oauth.service_account),
            "APNS_URL": f"https://{self.sinks['apns'].authority}",
            "APNS_KEY": pem_of(ec.generate_private_key(ec.SECP256R1())),
            "APNS_KEY_ID": "KEY1234567",
            "APNS_TEAM_ID": "TEAM123456",
            "APNS_TOPIC": "org.example.pombo",
        }

    def _record(self, name: str, *fields: object) -> None:
        self._files[name].write(json.dumps(fields) + "\n")

    def _pushed(self, push: Push) -> None:
        self._record("pushes", *push)
        if watcher := self.watchers.get(push.device):
            watcher(push)

    def device(self, tag: str, kind: str, *, live: bool = True) -> Device:
        device = Device(f"{next(self._names):032x}", tag, kind, live)
        if live:
            self.sinks[kind].live.add(device.name)
        return device

    def envelope(self, device: Device) -> bytes:
        return sealed(
            self.fleet.key.public_key, self.sinks[device.kind].subscription(device.name), device.tag
        )

    async def ingest(self, relay: int, messages: Sequence[bytes]) -> bool:
        """Whether the relay answered that it has stored them all."""
        with suppress(aiohttp.ClientError, TimeoutError):
            status, body = await self.fleet[relay].http("/admin/ingest", "POST", data=b"\n".join(messages))
            return bool(status == 200 and body["accepted"] == len(messages))
        return False

    async def register(self, devices: Sequence[Device]) -> None:
        """Tries each relay in turn until one has stored them."""
        relays = (number % len(self.fleet) for number in count())
        for start in range(0, len(devices), _REGISTRATIONS_AT_ONCE):
            batch = devices[start : start + _REGISTRATIONS_AT_ONCE]
            while not await self.ingest(next(relays), [self.envelope(device) for device in batch]):
                await asyncio.sleep(_POLL_SECONDS)
            for device in batch:
                self._record("devices", device.name, device.tag, now_ms(), device.live)

    async def wake(self, tag: str, channel_type: str, relay: int | None = None) -> bool:
        """Send one wake to a relay's /admin/ingest, or with None to the stream.

        Accepted means an answer of 200, or on the stream, that a relay confirmed having read it. The second
        is stricter than the promise: that relay may hold it only in memory.
        """
        if relay is not None:
            return await self.wake_all([(tag, channel_type)], relay)
        sent = now_ms()
        accepted = await self._publish(wake(tag, channel_type))
        return self._note_wakes("stream", [(tag, channel_type)], sent, accepted)

    async def wake_all(self, lanes: Sequence[tuple[str, str]], relay: int) -> bool:
        sent = now_ms()
        accepted = await self.ingest(relay, [wake(*lane) for lane in lanes])
        return self._note_wakes("ingest", lanes, sent, accepted)

    def _note_wakes(self, way: str, lanes: Sequence[tuple[str, str]], sent: int, accepted: bool) -> bool:
        self.wakes[way if accepted else "unconfirmed"] += len(lanes)
        for lane in lanes:
            self._record("wakes", *lane, sent, accepted)
        return accepted

    async def _publish(self, message: bytes) -> bool:
        with suppress(Unavailable):
            await self.fleet.publisher.publish(message, PrivateKey(), timeout=5)
            return True
        return False

    async def drain(self, timeout: float) -> bool:
        """Wait until the relays say that nothing is owed. False if they never do."""
        deadline, quiet = time.monotonic() + timeout, 0
        # An idle relay learns within a second that Redis has lost writes, so one quiet look is not enough.
        while quiet < 2 / _POLL_SECONDS and time.monotonic() < deadline:
            quiet = quiet + 1 if await self.idle() else 0
            await asyncio.sleep(_POLL_SECONDS)
        return quiet > 0

    async def idle(self) -> bool:
        gauges = ("backlog_jobs", "running_jobs", "retries_owed", "pushes_under_way")
        readings = [await metrics(relay) for relay in self.fleet]
        return all(reading.get(name) == 0 for reading in readings for name in gauges)

    async def check(self, patience: float) -> dict[str, Any]:
        """The checker's findings, and as `passed` its exit status."""
        for file in self._files.values():
            file.flush()
        await self.fleet[0].json("export", "--force", self.folder / "export.json")
        command = [sys.executable, "-I", "-S", checker.__file__, str(self.folder), str(patience)]
        done = await asyncio.to_thread(subprocess.run, command, stdout=subprocess.PIPE, check=False)
        return {"passed": done.returncode == 0, **json.loads(done.stdout)}
