"""The faults of a run. Each ends with everything running again, so they can follow in any order."""

import asyncio
import random
import signal
from collections.abc import Awaitable, Callable
from itertools import cycle, product

from bench.chaos.sink import KINDS, Fault
from bench.chaos.stage import Stage
from tests.support.redis_servers import Group


class Faults:
    def __init__(self, stage: Stage, redis: Group, chance: random.Random, longest: float) -> None:
        """`longest` is the most seconds for which anything is kept down."""
        self._fleet = stage.fleet
        self._redis = redis
        self._chance = chance
        self._longest = longest

    async def _pause(self) -> None:
        await asyncio.sleep(self._chance.uniform(0, self._longest))

    async def _restart_relay(self, how: signal.Signals) -> None:
        relay = self._chance.choice(self._fleet)
        await relay.stop(how)
        await self._pause()
        await relay.start(wait=False)

    async def kill_relay(self) -> None:
        await self._restart_relay(signal.SIGKILL)

    async def stop_relay(self) -> None:
        await self._restart_relay(signal.SIGTERM)

    async def restart_redis(self) -> None:
        """kill -9 of the primary and its replica, so that there is nothing to fail over to."""
        await self._without_redis(self._pause)

    async def kill_relay_without_redis(self) -> None:
        """What the relay holds dies with it. Only the other's copy of the stream is left."""

        async def kill() -> None:
            await self._pause()
            relay = self._chance.choice(self._fleet)
            await relay.stop(signal.SIGKILL)
            await relay.start(wait=False)

        await self._without_redis(kill)

    async def _without_redis(self, meanwhile: Callable[[], Awaitable[None]]) -> None:
        primary = await asyncio.to_thread(self._redis.holder)
        servers = sorted(self._redis.servers, key=lambda server: server is not primary)
        for server in servers:
            server.kill()
        await meanwhile()
        for server in servers:
            await asyncio.to_thread(server.start)

    async def kill_primary(self) -> None:
        old = await asyncio.to_thread(self._redis.holder)
        old.kill()
        await asyncio.to_thread(self._redis.successor, old)
        await asyncio.to_thread(old.start)

    async def freeze_primary(self) -> None:
        """It wakes after the failover, still believing that it is the primary."""
        old = await asyncio.to_thread(self._redis.holder)
        with old.frozen():
            await asyncio.to_thread(self._redis.successor, old)

    async def fail_over_by_hand(self) -> None:
        """The old primary stays up, and takes writes that will be thrown away."""
        await asyncio.to_thread(self._redis.fail_over)

    async def recovered(self) -> None:
        await asyncio.to_thread(self._redis.wait_until_whole)
        await self._fleet.linked()


async def trouble_services(stage: Stage, chance: random.Random, longest: float) -> None:
    """Every fault at every service, in turn, until cancelled."""
    troubles = list(product(KINDS, Fault))
    chance.shuffle(troubles)
    for kind, fault in cycle(troubles):
        sink = stage.sinks[kind]
        share = chance.choice((0.002, 0.02, 1) if fault is Fault.RESET else (0.05, 0.5, 1))
        try:
            sink.fault, before = (fault, share), sink.faulted[fault]
            await asyncio.sleep(chance.uniform(0.3, 1) * longest)
            if sink.faulted[fault] == before:
                sink.fault = fault, 1
                await asyncio.sleep(longest / 2)
        finally:
            sink.fault = None
        await asyncio.sleep(chance.uniform(0, longest / 2))
