"""One relay under floods of envelopes, each signed by a key of its own, on a Streamr connection.

Wakes are timed two ways: on a connection of their own, and behind the flood on its connection, as when one
neighbour passes on both. The flood's devices are under every tag, and their service says that they are gone.
"""

import asyncio
import random
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from coincurve import PrivateKey

from bench.chaos.stage import Device, Stage
from bench.chaos.watch import Memory, Stopwatch
from pombo_push.protocol.tags import ALL_TAGS
from pombo_push.streamr.ids import StreamPart
from tests.support.fleet import metrics
from tests.support.messages import sealed, wake
from tests.support.redis_servers import RedisServer
from tests.support.streamr import Stranger, message_frame, signed

_MAX_REGISTRATIONS = 20_000
_WOKEN_TAGS = ALL_TAGS[:16]
_WAKES_A_SECOND = 10
_SECONDS = 10
_BATCH = 20
_FLAT = 1.1


class Phase(NamedTuple):
    name: str
    rate: int = 0
    """Envelopes a second that are offered. TCP slows them if the relay cannot keep up."""
    opens: bool = True


_PHASES = (
    Phase("no flood"),
    Phase("envelopes that do not open", 2000, opens=False),
    Phase("registrations that fill the store", 2000),
    Phase("registrations at MAX_REGISTRATIONS", 2000),
    Phase("more than the relay can read", 8000),
    Phase("the same again", 8000),
)


def _frame(stage: Stage, content: bytes) -> bytes:
    return bytes(message_frame(signed(content, stage.fleet.stream_id), StreamPart(stage.fleet.stream_id)))


async def _prepare(stage: Stage, phase: Phase, chance: random.Random) -> list[bytes]:
    """Making an envelope costs more than opening it, so they are made beforehand."""
    key = (stage.fleet.key if phase.opens else PrivateKey()).public_key
    frames = []
    for _ in range(phase.rate * _SECONDS):
        subscription = {"fcmToken": chance.randbytes(80).hex()}
        frames.append(_frame(stage, sealed(key, subscription, chance.choice(ALL_TAGS))))
        await asyncio.sleep(0)
    return frames


async def _pour(flooder: Stranger, frames: Sequence[bytes], rate: int) -> int:
    """Returns the envelopes a second that the relay read."""
    started = time.monotonic()
    for number, frame in enumerate(frames):
        if number % _BATCH == 0:
            await asyncio.sleep(started + number / rate - time.monotonic())
        await flooder.send(frame)
    await flooder.sync()
    return round(len(frames) / (time.monotonic() - started))


async def _measure(stage: Stage, frames: list[bytes], rate: int, devices: list[Device]) -> dict[str, Any]:
    async with Stranger(stage.fleet.entry_points[0]) as flooder:
        ways = (
            (devices[::2], lambda tag: stage.wake(tag, "public")),
            (devices[1::2], lambda tag: flooder.send(_frame(stage, wake(tag)))),
        )
        timings = (Stopwatch(stage, half).measure(send, _SECONDS, _WAKES_A_SECOND) for half, send in ways)
        read, apart, behind = await asyncio.gather(_pour(flooder, frames, rate), *timings)
    return {"read_a_second": read, "wake_to_push_ms": apart, "behind_the_flood_ms": behind}


async def run(folder: Path, seed: int) -> dict[str, Any]:
    settings = {"MAX_REGISTRATIONS": str(_MAX_REGISTRATIONS), "WAKE_RATE_PER_MINUTE": "600"}
    chance, phases = random.Random(seed), {}
    with RedisServer(folder / "redis") as redis:
        async with Stage(folder, redis.url, seed, relays=1, **settings) as stage:
            devices = [stage.device(tag, "fcm") for tag in _WOKEN_TAGS]
            await stage.register(devices)
            for tag in _WOKEN_TAGS:
                await stage.wake(tag, "public")
            await stage.drain(30)
            for phase in _PHASES:
                figures = await _measure(stage, await _prepare(stage, phase, chance), phase.rate, devices)
                stored = int((await metrics(stage.fleet[0]))["registrations"])
                phases[phase.name] = figures | {"stored": stored, "memory_mb": Memory(stage, redis).now()}
                print(phase.name, phases[phase.name], flush=True)
            newcomer = stage.device(ALL_TAGS[-1], "fcm")
            admitted = await stage.ingest(0, [stage.envelope(device) for device in (*devices, newcomer)])
            verdict = await stage.check(patience=30)
    before, last = (figures["memory_mb"]["relay-0"] for figures in list(phases.values())[-2:])
    timings = [
        figures[way] for figures in phases.values() for way in ("wake_to_push_ms", "behind_the_flood_ms")
    ]
    holds = {
        "nothing_lost": verdict["passed"] and not any(timing["missed"] for timing in timings),
        "store_bounded": max(figures["stored"] for figures in phases.values()) <= _MAX_REGISTRATIONS,
        "refreshes_and_a_newcomer_admitted": admitted,
        "memory_flat": last < _FLAT * before,
    }
    return {"phases": phases, "holds": holds, "passed": all(holds.values())}
