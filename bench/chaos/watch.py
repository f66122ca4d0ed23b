"""What the overload and flood runs measure: memory, and the time from a wake to its push."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Sequence
from itertools import cycle, islice
from typing import Any

from bench.chaos.sink import Push, now_ms
from bench.chaos.stage import Device, Stage, not_before
from bench.processes import memory_mb
from tests.support.redis_servers import RedisServer

_LAST_PUSH_SECONDS = 30


class Memory:
    """The relays' resident memory, and what Redis has allocated, in millions of bytes."""

    def __init__(self, stage: Stage, redis: RedisServer) -> None:
        self.readings: defaultdict[str, list[float]] = defaultdict(list)
        self._stage, self._redis = stage, redis

    def now(self) -> dict[str, float]:
        sizes = {relay.path.name: memory_mb(relay.process.pid) for relay in self._stage.fleet}
        sizes["redis"] = self._redis.client.info("memory")["used_memory"] / 1e6
        return {name: round(size, 1) for name, size in sizes.items()}

    async def follow(self, seconds: float, samples: int) -> None:
        """Each reading is the peak of its stretch, since short-lived keys come and go."""
        for _ in range(samples):
            end, looks = time.monotonic() + seconds / samples, []
            while time.monotonic() < end:
                await asyncio.sleep(1)
                looks.append(self.now())
            for name in looks[0]:
                self.readings[name].append(max(look[name] for look in looks))

    def growth(self, settled: int) -> float:
        """The largest ratio of a process's later readings to the first `settled` of them."""
        return max(max(sizes[settled:]) / max(sizes[:settled]) for sizes in self.readings.values())


class Stopwatch:
    """Times wakes to `devices`, which have a tag each."""

    def __init__(self, stage: Stage, devices: Sequence[Device]) -> None:
        self._tags = [device.tag for device in devices]
        self._waiting: defaultdict[str, list[int]] = defaultdict(list)
        self._delays: list[int] = []
        stage.watchers |= {device.name: self._pushed for device in devices}

    def _pushed(self, push: Push) -> None:
        waiting = self._waiting[push.tag]
        while waiting and waiting[0] <= push.began:
            self._delays.append(push.arrived - waiting.pop(0))

    async def measure(
        self, send: Callable[[str], Coroutine[Any, Any, object]], seconds: float, rate: float
    ) -> dict[str, int]:
        started, wakes = time.monotonic(), int(seconds * rate)
        async with asyncio.TaskGroup() as tasks:
            for number, tag in enumerate(islice(cycle(self._tags), wakes)):
                await not_before(started + number / rate)
                self._waiting[tag].append(now_ms())
                tasks.create_task(send(tag))
        deadline = time.monotonic() + _LAST_PUSH_SECONDS
        while len(self._delays) < wakes and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        delays = sorted(self._delays) or [0]
        return {
            "p50": delays[len(delays) // 2],
            "p99": delays[len(delays) * 99 // 100],
            "max": delays[-1],
            "missed": wakes - len(self._delays),
        }
