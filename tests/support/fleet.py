"""Several `pombo-push run` processes that share a key, a Redis and a private Streamr network."""

import asyncio
import signal
from contextlib import AsyncExitStack, suppress

import aiohttp
from coincurve import PrivateKey

from pombo_push.identity import load_identity
from pombo_push.providers.credentials import VapidKey
from pombo_push.settings import settings_from
from pombo_push.streamr.config import PeerConfig
from pombo_push.streamr.peer import Peer
from tests.support import eventually
from tests.support.relays import Folder


async def metrics(relay):
    """A relay's samples by name and labels, without the prefix. Empty if it does not answer."""
    with suppress(aiohttp.ClientError):
        _, text = await relay.http("/metrics")
        samples = (line.rpartition(" ") for line in text.splitlines() if not line.startswith("#"))
        return {name.removeprefix("pombo_push_"): float(value) for name, _, value in samples}
    return {}


class Fleet(list):
    """A list of `Folder`s. Each is an entry point, so the network outlives any one of them."""

    def __init__(self, path, size, settings):
        self.key = PrivateKey()
        keys = {"RELAY_PRIVATE_KEY": self.key.to_hex(), "VAPID_PRIVATE_KEY": VapidKey.generate().private_text}
        super().__init__(Folder(path / f"relay-{number}", settings | keys) for number in range(size))
        identities = [load_identity(settings_from(relay.settings)) for relay in self]
        self.stream_id = identities[0].stream_id
        self.entry_points = tuple(identity.entry_point for identity in identities)
        for relay in self:
            relay.settings["STREAMR_ENTRY_POINTS"] = ",".join(map(str, self.entry_points))
            relay.relay_key = self.key.public_key

    async def __aenter__(self):
        async with AsyncExitStack() as stack:
            for relay in self:
                stack.push_async_callback(relay.stop, signal.SIGKILL)
                await relay.start(wait=False)
            await self.linked()
            self.publisher = await stack.enter_async_context(
                Peer(PeerConfig(self.stream_id, self.entry_points))
            )
            await self.publisher.wait_for_neighbour(60)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    async def linked(self):
        """Wait until every relay is ready, and hears the stream from all the others."""

        async def whole(relay):
            await asyncio.sleep(0.05)
            return await relay.ready() and (await metrics(relay))["streamr_neighbours"] >= len(self) - 1

        for relay in self:
            await eventually(lambda relay=relay: whole(relay), 90)
