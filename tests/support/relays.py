"""Relays under test: in this process on a real Redis, or as the real command in a folder."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
from coincurve import PrivateKey

from pombo_push.protocol.ethereum import parse_public_key
from pombo_push.settings import NAMES, settings_from
from tests.support import eventually, free_port
from tests.support.messages import TAG, sealed, wake

TOKEN = "test-admin-token"
QUICK = {"POW_DIFFICULTY": "1", "WAKE_RATE_PER_MINUTE": "60000", "ADMIN_TOKEN": TOKEN}
COMMAND = str(Path(sys.executable).with_name("pombo-push"))


class Rig:
    """Relays that share a key, a real Redis and the emulators. The helpers go through the first."""

    def __init__(self, folder, redis_url, emulators):
        self.folder, self.redis_url, self.emulators = folder, redis_url, emulators
        self.key = PrivateKey()
        self.relays = []
        self._stack = AsyncExitStack()

    async def start(self, *, pace=0.01, now=None, **settings):
        from pombo_push.app import Relay

        values = {
            **QUICK,
            **self.emulators.settings(),
            "RELAY_PRIVATE_KEY": self.key.to_hex(),
            "DATA_DIR": str(self.folder / "data"),
            "REDIS_URL": self.redis_url,
            "STREAMR_LISTEN": "127.0.0.1:0",
            **settings,
        }
        options = {"pace": pace, "resolver": self.emulators.resolve} | ({"now": now} if now else {})
        relay = await self._stack.enter_async_context(Relay(settings_from(values), admin_port=0, **options))
        self.relays.append(relay)
        return relay

    @property
    def relay(self):
        return self.relays[0]

    async def stop(self, relay):
        self.relays.remove(relay)
        await relay.__aexit__(None, None, None)

    async def close(self):
        failed = [task for relay in self.relays for task in relay._tasks if task.done()]
        await self._stack.aclose()
        for task in failed:
            task.result()

    def sealed(self, device, tag=TAG, **options):
        return sealed(self.key.public_key, device, tag, **options)

    async def register(self, *devices, tag=TAG):
        assert await self.relay.ingest([self.sealed(device, tag) for device in devices]) == {
            "registration": len(devices)
        }

    async def devices(self, kind, count, tag=TAG):
        """`kind` is a name or an emulated service."""
        made = [self.emulators.device(kind) if isinstance(kind, str) else kind.device() for _ in range(count)]
        await self.register(*made, tag=tag)
        return made

    async def wake(self, tag=TAG, channel_type="public", *, settle=True):
        assert await self.relay.ingest([wake(tag, channel_type)]) == {"wake": 1}
        if settle:
            await self.settled()

    async def settled(self):
        async with asyncio.timeout(60):
            for relay in self.relays:
                await relay.settled()

    async def backlog(self):
        return await self.relay.store.schedule.backlog()

    async def nothing_owed(self):
        async def done():
            await self.settled()
            return not (await self.backlog()).retries

        await eventually(done, 60)

    async def stored(self):
        return (await self.backlog()).registrations

    async def states(self, now):
        walk = self.relay.store.registry.walk()
        return Counter([device.history.state(now) async for _, devices in walk for device in devices])

    async def http(self, route, method="GET", **options):
        return await request(self.relay.admin_url + route, method, **options)


async def request(url, method="GET", *, token=TOKEN, **options):
    """The status, and the body as JSON or else as text."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with (
        aiohttp.ClientSession() as session,
        session.request(method, url, headers=headers, **options) as reply,
    ):
        return reply.status, await (
            reply.json() if reply.content_type == "application/json" else reply.text()
        )


class Folder:
    """An operator's working directory, and the real `pombo-push` command run in it."""

    def __init__(self, path, settings=None, command=COMMAND):
        self.path, self.command = Path(path), command
        self.path.mkdir(parents=True, exist_ok=True)
        self.settings = {
            **QUICK,
            "ADMIN_PORT": str(free_port()),
            "STREAMR_LISTEN": f"127.0.0.1:{free_port()}",
            **(settings or {}),
        }
        self.process = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.settings['ADMIN_PORT']}"

    @property
    def log(self):
        return (self.path / "relay.log").read_text()

    def environment(self, **changes):
        return (
            {name: value for name, value in os.environ.items() if name not in NAMES} | self.settings | changes
        )

    async def cli(self, *arguments, **changes):
        """Run a command to its end, beside this loop, on which the emulators answer."""
        options = {
            "cwd": self.path,
            "env": self.environment(**changes),
            "stdin": subprocess.DEVNULL,
            "timeout": 120,
        }
        command = [self.command, *map(str, arguments)]
        return await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, **options)

    async def json(self, *arguments, **changes):
        done = await self.cli(*arguments, "--json", **changes)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    async def start(self, *, wait=True):
        with (self.path / "relay.log").open("a") as log:
            self.process = subprocess.Popen(
                [self.command, "run"],
                cwd=self.path,
                env=self.environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        if wait:
            await eventually(self.ready, 60)
            self.info = await self.json("info")
            self.relay_key = parse_public_key(self.info["relayKey"])

    async def ready(self):
        assert self.process.poll() is None, self.log
        try:
            return (await self.http("/readyz"))[0] == 200
        except aiohttp.ClientError:
            return False

    async def stop(self, how=signal.SIGTERM):
        if self.process is None:
            return None
        process, self.process = self.process, None
        process.send_signal(how)
        try:
            return await asyncio.to_thread(process.wait, 30)
        finally:
            process.kill()

    async def http(self, route, method="GET", **options):
        return await request(self.url + route, method, **options)

    async def ingest(self, *messages):
        status, body = await self.http("/admin/ingest", "POST", data=b"\n".join(messages))
        assert status == 200, body
        return body

    async def register(self, *devices, tag=TAG):
        assert (await self.ingest(*(sealed(self.relay_key, device, tag) for device in devices)))[
            "accepted"
        ] == len(devices)

    async def __aenter__(self):
        try:
            await self.start()
        except BaseException:
            await self.stop(signal.SIGKILL)
            raise
        return self

    async def __aexit__(self, *_):
        await self.stop()
