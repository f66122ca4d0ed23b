"""A network of official nodes with our peer among them, for the tests and the benchmark."""

import asyncio
import random
from dataclasses import dataclass

from coincurve import PrivateKey

from tests.support import eventually
from tests.support.streamr import STREAM

PUBLISHER_WAIT_SECONDS = 5  # As long as Pombo's apps wait for a neighbour.


@dataclass
class Crowd:
    hosts: list
    entry: object
    subscribers: list

    @classmethod
    async def gather(cls, hosts, nodes, subscribers):
        """`nodes` counts the entry point and the subscribers. One in four has no port."""
        entry = await hosts[0].entry_point()
        crowd = cls(hosts, entry, [])
        for number in range(1, nodes):
            host, port = hosts[number % len(hosts)], number % 4 != 0 or None
            if number < nodes - subscribers:
                await host.dht_node([entry], port=port)
            else:
                crowd.subscribers.append(await host.subscriber([entry], STREAM, port=port))
        return crowd

    async def visit(self, content, *, crash_host=None):
        """One short-lived publisher. Returns how many milliseconds it waited for a neighbour."""
        publisher = await (crash_host or random.choice(self.hosts)).client([self.entry], STREAM)
        result = await publisher.publish([content], wait=PUBLISHER_WAIT_SECONDS)
        await asyncio.sleep(1)
        await (crash_host.kill() if crash_host else publisher.stop())
        return result["joinedMs"]

    async def hears(self, peer):
        """Whether every official subscriber receives, and accepts the signature of, what we publish."""
        await peer.publish(b'{"from": "us"}', PrivateKey(), timeout=30)
        return await eventually(lambda: all({"from": "us"} in s.received for s in self.subscribers), 30)
