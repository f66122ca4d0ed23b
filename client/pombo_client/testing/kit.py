"""A real relay in this process, between a real Streamr peer and the emulated push services."""

import asyncio
import secrets
import tempfile
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any, Self, TypeVar

from coincurve import PrivateKey
from fakeredis import FakeAsyncRedis, FakeServer

from pombo_client.channel import Channel
from pombo_client.client import Client
from pombo_client.testing.device import FakeDevice
from pombo_client.testing.emulators import Emulators, NoPush
from pombo_client.testing.emulators.flavours import FLAVOURS
from pombo_client.testing.home import at_home
from pombo_client.testing.trail import Counts, listed
from pombo_push.app import Relay
from pombo_push.errors import ConfigError
from pombo_push.net.web import Egress
from pombo_push.protocol.ethereum import public_key_hex
from pombo_push.protocol.messages import Wake
from pombo_push.protocol.tags import Tag
from pombo_push.providers.credentials import VapidKey
from pombo_push.settings import NAMES, Settings, settings_from
from pombo_push.store.store import open_redis

T = TypeVar("T")

DEFAULT_TIMEOUT_SECONDS = 10.0
"""Only a failing test waits this long."""
_POLL_SECONDS = 0.002
_FOR_TESTS = {
    "STREAMR_LISTEN": "127.0.0.1:0",
    "VAPID_EMAIL": "tests@example.org",
    # No test should wait for a proof, or for the 3 s between a lane's fan-outs, unless it asks to.
    "POW_DIFFICULTY": "1",
    "WAKE_RATE_PER_MINUTE": "60000",
}


class Kit:
    """Use it in `async with`, or through the `pombo` fixture. It reads no environment and no `.env`."""

    def __init__(
        self,
        settings: Mapping[str, object] | None = None,
        *,
        relays: int = 1,
        redis_url: str | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        pace: float = 0.01,
    ) -> None:
        """`settings` are the relay's, by their usual names. Several `relays` share one key and one Redis.

        In the Redis at `redis_url` it uses keys of its own, and deletes them when it closes.
        `pace` scales the relay's waits between retries; 1 is real time.
        """
        if relays < 1:
            raise ConfigError("relays: expected 1 or more")
        self._given = {name.upper(): str(value) for name, value in (settings or {}).items()}
        if unknown := [name for name in self._given if name not in NAMES]:
            raise ConfigError(f"settings: the relay has no {unknown[0]}")
        self._relay_count = relays
        self._pace = pace
        self.admin_token = self._given.setdefault("ADMIN_TOKEN", secrets.token_urlsafe(24))
        self._redis_url = redis_url or self._given.get("REDIS_URL")
        self._prefix = f"pombo-test-{secrets.token_hex(8)}"
        self._fake_redis = FakeServer()
        self._stack = AsyncExitStack()
        self._one_at_a_time = asyncio.Lock()
        self.timeout = timeout
        self.relays: list[Relay] = []
        self.woken: list[Tag] = []
        """The tag of each wake sent through the kit."""

    async def __aenter__(self) -> Self:
        self.loop = asyncio.get_running_loop()
        async with self._stack:
            await self._start_emulators()
            await self._start_relays()
            self._client = await self._stack.enter_async_context(Client(**self.client_options))
            await self._client.connected()
            self._stack = self._stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        for service in self.emulators.services:
            # A relay that stops waits for its pushes under way.
            for scripted in (service, *service.devices.values()):
                scripted.heal()
            service.reset_connections()
        await self._stack.aclose()

    @property
    def client_options(self) -> dict[str, Any]:
        """Arguments for a `Client` or `BlockingClient` of your own."""
        return {
            "push_stream": self.push_stream,
            "entry_points": [self.entry_point],
            "relay_key": self.relay_key,
            "difficulty": self.difficulty,
            "timeout": max(self.timeout, DEFAULT_TIMEOUT_SECONDS),
            "egress": self.egress,
        }

    @property
    def environment(self) -> dict[str, str]:
        """Variables that point `pombo-client` at this relay."""
        return {
            "PUSH_STREAM_ID": self.push_stream,
            "STREAMR_ENTRY_POINTS": self.entry_point,
            "RELAY_PUBLIC_KEY": self.relay_key,
            "POW_DIFFICULTY": str(self.difficulty),
        }

    def device(self, kind: str = "webpush") -> FakeDevice:
        """`fcm`, `apns`, `webpush`, or Web Push at `chrome`, `mozilla`, `apple`, `wns` or `ntfy`."""
        if kind not in self.services:
            raise ConfigError(f"device: expected one of {', '.join(self.services)}")
        return FakeDevice(self, self._client, self.services[kind].device())

    @at_home
    async def wake(self, channel: Channel | str, *, keys: bool = False) -> Wake:
        """Publish a wake on the push stream, and wait until the relay has accepted it."""
        async with self.expecting("wake"):
            wake = await self._client.wake(channel, keys=keys)
        self.woken.append(wake.tag)
        return wake

    @at_home
    async def post(self, channel: Channel | str, content: object) -> Wake:
        """What an app does to send a message: leave it at the storage node, then wake the channel."""
        self.storage.store(Channel.of(channel).stream_id, content)
        return await self.wake(channel)

    @at_home
    async def settled(self) -> None:
        """Wait until the relay has no work left."""
        try:
            async with asyncio.timeout(self.timeout):
                for relay in self.relays:
                    await relay.settled()
        except TimeoutError:
            raise AssertionError(
                f"the relay is still busy after {self.timeout:g} s. It saw {self.counts()}."
            ) from None

    @at_home
    async def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run anything on the kit's loop, as in `pombo.run(pombo.services["fcm"].stop())`."""
        return await coroutine

    def counts(self) -> Counts:
        """What the relays have seen and done so far."""
        return Counts.of(relay.activity for relay in self.relays)

    @asynccontextmanager
    async def expecting(self, outcome: str) -> AsyncIterator[None]:
        """Around the publishing of one message. The relay sends no answer, so its counts stand in for one."""
        async with self._one_at_a_time:
            before = self.counts()
            yield
            deadline = self.loop.time() + self.timeout
            while not (seen := self.counts().since(before)).messages[outcome]:
                if seen.refusals:
                    raise NoPush(f"the {outcome} stopped at the relay, which refused {listed(seen.refusals)}")
                if self.loop.time() > deadline:
                    raise NoPush(f"the {outcome} was published, but not stored within {self.timeout:g} s")
                await asyncio.sleep(_POLL_SECONDS)

    async def _start_emulators(self) -> None:
        emulators = self.emulators = await self._stack.enter_async_context(Emulators())
        self.egress = Egress(emulators.ca_file)
        self.storage = await emulators.add_storage_node()
        self._web_push = {"webpush": emulators.webpush}
        for flavour in list(FLAVOURS)[1:]:
            self._web_push[flavour] = await emulators.add_webpush(flavour)
        self.services: dict[str, Any] = {"fcm": emulators.fcm, "apns": emulators.apns, **self._web_push}
        """The emulator behind each kind of device, to script or inspect."""

    async def _start_relays(self) -> None:
        settings = self._settings()
        if settings.redis_url:
            self._stack.push_async_callback(self._delete_keys, settings)
        relay = self.relay = await self._start_relay(settings)
        entry_point = relay.entry_point or settings.streamr_entry_points[0]
        self.entry_point = str(entry_point)
        self.push_stream = relay.identity.stream_id
        self.relay_key = public_key_hex(relay.identity.relay_key.public_key)
        self.vapid_key = relay.identity.vapid.public_text
        self.difficulty = settings.pow_difficulty
        for service in self._web_push.values():
            service.vapid_key = self.vapid_key
        # With the first relay's key and address, a relay would take that entry point for itself. The
        # others only dial out, so they never bind this port.
        joining = replace(settings, streamr_entry_points=(entry_point,), streamr_listen=("127.0.0.1", 1))
        for _ in range(self._relay_count - 1):
            other = await self._start_relay(joining)
            await other.view.peer.wait_for_neighbour(DEFAULT_TIMEOUT_SECONDS)

    def _settings(self) -> Settings:
        made = {
            "RELAY_PRIVATE_KEY": "0x" + PrivateKey().to_hex(),
            "VAPID_PRIVATE_KEY": VapidKey.generate().private_text,
        }
        folder = self._stack.enter_context(tempfile.TemporaryDirectory())
        places = {"REDIS_URL": self._redis_url or "", "DATA_DIR": folder}
        return settings_from({**_FOR_TESTS, **made, **self.emulators.settings(), **self._given, **places})

    async def _start_relay(self, settings: Settings) -> Relay:
        fake = None if settings.redis_url else FakeAsyncRedis(server=self._fake_redis, socket_timeout=None)
        relay = Relay(
            # Given a stream and no entry point, a relay would join the public network.
            replace(settings, push_stream_id=None),
            redis=fake,
            redis_prefix=self._prefix,
            admin_port=settings.admin_port if "ADMIN_PORT" in self._given and not self.relays else 0,
            pace=self._pace,
            resolver=self.emulators.resolve,
        )
        if stream_id := settings.push_stream_id:
            peer = replace(relay.identity.peer, stream_id=stream_id)
            relay.identity = replace(relay.identity, stream_id=stream_id, peer=peer)
        self.relays.append(await self._stack.enter_async_context(relay))
        return relay

    async def _delete_keys(self, settings: Settings) -> None:
        async with open_redis(settings.redis_url, settings.data_dir) as redis:
            async for key in redis.scan_iter(match=f"*{self._prefix}*", count=1000):
                await redis.delete(key)
