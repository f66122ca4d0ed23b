"""A relay holds 100,000 registrations while its Redis is down, refuses more, and catches up."""

import time
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from bench.chaos.stage import Stage
from bench.processes import memory_mb
from pombo_push.protocol.tags import ALL_TAGS
from tests.support import eventually
from tests.support.fleet import metrics
from tests.support.redis_servers import RedisServer

_HELD = 100_000
_TOO_MANY = 1000


async def run(folder: Path, seed: int) -> dict[str, Any]:
    with RedisServer(folder / "redis") as redis:
        async with Stage(folder, redis.url, seed, relays=1) as stage:
            [relay], tags = stage.fleet, cycle(ALL_TAGS)
            idle = memory_mb(relay.process.pid)
            redis.kill()
            for _ in range(0, _HELD + _TOO_MANY, _TOO_MANY):
                devices = (stage.device(tag, "webpush") for tag in islice(tags, _TOO_MANY))
                await stage.ingest(0, [stage.envelope(device) for device in devices])
            during, holding = await metrics(relay), memory_mb(relay.process.pid)
            redis.start()
            started = time.monotonic()
            await eventually(relay.ready, 120)
            seconds, after = time.monotonic() - started, await metrics(relay)
    found = {
        "ready_without_redis": during["ready"],
        "held": during["held_registrations"],
        "refused": during['messages_total{outcome="full"}'],
        "stored": after["registrations"],
    }
    return {
        **found,
        "memory_mb": {"idle": round(idle), "holding": round(holding)},
        "seconds_to_catch_up": round(seconds, 1),
        "passed": list(found.values()) == [0, _HELD, _TOO_MANY, _HELD],
    }
