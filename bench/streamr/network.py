"""Whether short-lived official publishers get through to us in a network of official nodes."""

import asyncio
import statistics

from pombo_push.streamr.config import Timers
from tests.support.crowd import PUBLISHER_WAIT_SECONDS, Crowd
from tests.support.official import Official
from tests.support.streamr import Network

OPTIONS = {"nodes": 40, "subscribers": 4, "publishers": 100, "together": 2, "crashing": 10, "port": 0}
HOSTS = 4


async def run(nodes, subscribers, publishers, together, crashing, port):
    """`crashing` of the publishers end with no goodbye. With `port` 0, only WebRTC reaches us."""
    async with Network() as network:
        hosts = [await network.enter_async_context(Official()) for _ in range(HOSTS)]
        crowd = await Crowd.gather(hosts, nodes, subscribers)
        peer = await network.subscriber(crowd.entry, port=port or None, timers=Timers())
        turn = asyncio.Semaphore(together)

        async def visit(number):
            async with turn:
                if number * crashing % publishers >= crashing:
                    return await crowd.visit({"number": number})
                async with Official() as doomed:
                    return await crowd.visit({"number": number}, crash_host=doomed)

        waits = await asyncio.gather(*map(visit, range(publishers)))
        heard = not subscribers or await crowd.hears(peer)
        received = sum("number" in value for value in peer.values())
        by_official = [sum("number" in value for value in s.received) for s in crowd.subscribers]
    return {
        "received_by_us": received,
        "received_by_official_subscribers": by_official,
        "wait_for_neighbour_ms": {"median": statistics.median(waits), "longest": max(waits)},
        "publishers_that_gave_up_waiting": sum(wait >= PUBLISHER_WAIT_SECONDS * 1000 for wait in waits),
        "goal_met": heard and all(count == publishers for count in (received, *by_official)),
    }
