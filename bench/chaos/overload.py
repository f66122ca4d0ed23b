"""Ten times the pushes that the services take, for ten minutes.

Every lane is woken as often as it may fan out, so merging at the intake hides none of the load. The
services answer at a fixed rate, which sets the capacity whatever the machine.
"""

import asyncio
import random
import time
from collections import defaultdict
from itertools import cycle, islice, pairwise, product
from pathlib import Path
from statistics import median
from typing import Any

from bench.chaos.sink import Push
from bench.chaos.stage import Device, Stage, not_before
from bench.chaos.watch import Memory, Stopwatch
from pombo_push.protocol.tags import ALL_TAGS
from tests.support.redis_servers import RedisServer

_KINDS = ("fcm", "apns")
"""Web Push would make the CPU the limit on a small machine."""
_DEVICES_PER_SHELF = 30
_WAKES_AT_ONCE = 32
_LANE_SECONDS = 3
"""What the stage's WAKE_RATE_PER_MINUTE allows."""
_FACTOR = 10
_ROUND_SECONDS = _FACTOR * _LANE_SECONDS
"""The services need this long to take one fan-out of every lane."""
_LANES = list(product(ALL_TAGS, ("public", "keys")))
_CAPACITY = len(_LANES) * len(_KINDS) * _DEVICES_PER_SHELF // _ROUND_SECONDS
_STREAMS = 20
"""On each connection. It keeps the wait at a service well under the relay's timeout."""
_FLAT = 1.1
_SAMPLES = 10


async def _press(stage: Stage, seconds: float, chance: random.Random) -> None:
    lanes, started = cycle(chance.sample(_LANES, len(_LANES))), time.monotonic()
    gap = _LANE_SECONDS * _WAKES_AT_ONCE / len(_LANES)
    async with asyncio.TaskGroup() as tasks:
        for number in range(int(seconds / gap)):
            await not_before(started + number * gap)
            tasks.create_task(stage.wake_all(list(islice(lanes, _WAKES_AT_ONCE)), chance.randrange(2)))


async def _populate(stage: Stage) -> list[Device]:
    """Returns one device of each tag at each service."""
    shelves = list(product(ALL_TAGS, _KINDS))
    devices = [stage.device(*shelf) for _ in range(_DEVICES_PER_SHELF) for shelf in shelves]
    await stage.register(devices)
    for sink in stage.sinks.values():
        sink.rate, sink.max_streams = _CAPACITY / len(_KINDS), _STREAMS
    return devices[: len(shelves)]


async def _recover(stage: Stage, witnesses: list[Device]) -> dict[str, Any]:
    stopped = time.monotonic()
    while not await stage.idle() and time.monotonic() - stopped < 4 * _ROUND_SECONDS:
        await asyncio.sleep(0.1)
    drained = time.monotonic() - stopped
    stopwatch = Stopwatch(stage, witnesses[:: len(_KINDS)])
    afterwards = await stopwatch.measure(lambda tag: stage.wake(tag, "public"), seconds=5, rate=5)
    await stage.drain(_ROUND_SECONDS)
    return {"seconds_to_drain": round(drained, 1), "wake_to_push_ms": afterwards}


async def run(folder: Path, seed: int, seconds: float = 600) -> dict[str, Any]:
    turns: defaultdict[tuple[str, str], list[int]] = defaultdict(list)

    def note(push: Push) -> None:
        turns[push.device, push.channel_type].append(push.arrived)

    with RedisServer(folder / "redis") as redis:
        async with Stage(folder, redis.url, seed) as stage:
            witnesses, memory = await _populate(stage), Memory(stage, redis)
            stage.watchers = {device.name: note for device in witnesses}
            await asyncio.gather(
                _press(stage, seconds, random.Random(seed)), memory.follow(seconds, _SAMPLES)
            )
            recovery = await _recover(stage, witnesses)
            verdict = await stage.check(3 * _ROUND_SECONDS)
    gaps = [(later - earlier) / 1000 for times in turns.values() for earlier, later in pairwise(times)]
    counts = [len(times) for times in turns.values()]
    holds = {
        "nothing_lost": verdict["passed"],
        "memory_flat": memory.growth(settled=_SAMPLES // 2) < _FLAT,
        "served_in_turn": len(turns) == len(_LANES) * len(_KINDS) and max(gaps) < 2 * _ROUND_SECONDS,
        # What is owed when the load stops is one round, and the pushes under way.
        "recovered": recovery["seconds_to_drain"] < 2 * _ROUND_SECONDS,
    }
    return {
        "pushes_a_second": {"asked_for": _FACTOR * _CAPACITY, "capacity": _CAPACITY},
        "wakes": dict(stage.wakes),
        "memory_mb": memory.readings,
        "turns_per_lane": {"fewest": min(counts), "most": max(counts)},
        "seconds_between_turns": {"if_fair": _ROUND_SECONDS, "median": median(gaps), "longest": max(gaps)},
        "recovery": recovery,
        "checker": verdict,
        "holds": holds,
        "passed": all(holds.values()),
    }
