"""Two relays on a Sentinel service, through every fault, and then two planted ones as a control.

Wakes merge, so a later wake would cover up a lost one. Each lane is therefore woken in short bursts, with
more quiet between them than the checker waits: the last wake of every burst needs a push of its own.
"""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, cycle, islice, product
from pathlib import Path
from typing import Any, NamedTuple

from bench.chaos.faults import Faults, trouble_services
from bench.chaos.stage import Device, Stage, not_before
from pombo_push.protocol.tags import ALL_TAGS
from tests.support.redis_servers import Group, sentinel_group

_BURST_SECONDS = 2.0
_WAKES_PER_BURST = 7
_CROWDED_TAGS = 4
"""These get a fifth of the devices, so that their fan-outs take several pages."""
_SERVICE_SHARES = {"fcm": 4, "apns": 3, "webpush": 1}
"""Web Push costs far more CPU, at the relay and at the sink."""
_GONE_SHARE = 0.02
_LATE_SHARE = 0.02
"""Of the devices; they register during the faults."""
_STREAM_SHARE = 0.6
_UNCONFIRMED_WAKES = 200


@dataclass(frozen=True)
class Plan:
    devices: int
    wakes: int
    seconds: float
    patience: float
    """How long after a wake its push may come."""
    longest_fault: float
    faults: tuple[str, ...]
    """Methods of `Faults`."""
    more_faults: bool = False


FULL = Plan(
    devices=50_000,
    wakes=10_000,
    seconds=300,
    patience=100,
    longest_fault=6,
    faults=(
        *("kill_relay", "restart_redis", "kill_primary"),
        *("kill_relay", "stop_relay", "fail_over_by_hand"),
        *("kill_relay", "kill_relay_without_redis", "freeze_primary"),
    ),
    more_faults=True,
)
SHORT = Plan(2_000, 1_000, 12, 120, 0.8, ("kill_relay", "restart_redis", "kill_primary"))


class Wake(NamedTuple):
    at: float
    tag: str
    channel_type: str
    relay: int | None


def population(stage: Stage, size: int, chance: random.Random) -> Iterator[Device]:
    for _ in range(size):
        tag = chance.choice(ALL_TAGS[:_CROWDED_TAGS] if chance.random() < 0.2 else ALL_TAGS)
        [kind] = chance.choices(list(_SERVICE_SHARES), list(_SERVICE_SHARES.values()))
        yield stage.device(tag, kind, live=chance.random() >= _GONE_SHARE)


def timetable(plan: Plan, chance: random.Random) -> list[Wake]:
    lanes = list(product(ALL_TAGS, (("keys",), ("public", "private"))))
    chance.shuffle(lanes)
    bursts = plan.wakes // _WAKES_PER_BURST
    assert bursts <= len(lanes) or plan.seconds * len(lanes) / bursts > plan.patience + _BURST_SECONDS
    starts = [(plan.seconds * n / bursts, *lane) for n, lane in enumerate(islice(cycle(lanes), bursts))]
    return sorted(
        Wake(
            start + chance.uniform(0, _BURST_SECONDS),
            tag,
            chance.choice(channel_types),
            None if chance.random() < _STREAM_SHARE else chance.randrange(2),
        )
        for start, tag, channel_types in starts + chance.choices(starts, k=plan.wakes - bursts)
    )


async def _send_wakes(stage: Stage, wakes: list[Wake]) -> None:
    """A busy machine stretches the timetable. Catching up would shorten the quiet between bursts."""

    async def send(wake: Wake) -> None:
        # As a sender would: a relay that is down or not ready is no reason to give up.
        relay = wake.relay
        while not await stage.wake(wake.tag, wake.channel_type, relay):
            relay = None
            await asyncio.sleep(0.1)
        room.release()

    started, room = time.monotonic(), asyncio.Semaphore(_UNCONFIRMED_WAKES)
    async with asyncio.TaskGroup() as tasks:
        for wake in wakes:
            await not_before(started + wake.at)
            await room.acquire()
            started = max(started, time.monotonic() - wake.at - _BURST_SECONDS)
            tasks.create_task(send(wake))


async def _register_late(stage: Stage, devices: list[Device], seconds: float) -> None:
    started = time.monotonic()
    for number, device in enumerate(devices):
        await not_before(started + seconds * number / len(devices))
        await stage.register([device])


async def _break_things(
    faults: Faults, plan: Plan, chance: random.Random, waking: asyncio.Task[None]
) -> Counter[str]:
    """Each fault once, in the plan's order, and with `more_faults` at random until the wakes end."""
    started, done = time.monotonic(), Counter[str]()
    for name in chain(plan.faults, iter(lambda: chance.choice(plan.faults), None)):
        if done.total() >= len(plan.faults) and (waking.done() or not plan.more_faults):
            break
        await faults.recovered()
        await asyncio.sleep(chance.uniform(0.2, 0.5) * plan.longest_fault)
        print(f"{time.monotonic() - started:5.0f} s  {name}", flush=True)
        await getattr(faults, name)()
        done[name] += 1
    return done


async def _plant_faults(stage: Stage, redis: Group, victim: Device) -> None:
    """Make the relays remove a live device, then lose a wake that they have accepted."""
    sink = stage.sinks[victim.kind]
    sink.live.remove(victim.name)
    await stage.wake(victim.tag, "public", 0)
    await stage.drain(60)

    client, pending = redis.holder().client, "{pombo}:pending"
    tag = ALL_TAGS[0] if victim.tag != ALL_TAGS[0] else ALL_TAGS[1]
    # A wake that follows another waits for its lane, which leaves time to take it out of Redis.
    while True:
        await stage.wake(tag, "keys", 0)
        await asyncio.sleep(0.5)
        await stage.wake(tag, "keys", 0)
        if (jobs := client.hkeys(pending)) and client.hdel(pending, *jobs):
            break
    await stage.drain(60)


async def run(folder: Path, seed: int, plan: Plan = FULL) -> dict[str, Any]:
    """The seed fixes the devices, the wakes and the faults. The machine decides how they interleave."""

    def chance(purpose: str) -> random.Random:
        return random.Random(f"{seed} {purpose}")

    with sentinel_group(folder / "redis") as redis:
        async with Stage(folder, redis.url, seed) as stage:
            devices = list(population(stage, plan.devices, chance("devices")))
            late = int(plan.devices * _LATE_SHARE)
            await stage.register(devices[late:])
            faults = Faults(stage, redis, chance("faults"), plan.longest_fault)
            async with asyncio.TaskGroup() as tasks:
                troubles = tasks.create_task(trouble_services(stage, chance("services"), plan.longest_fault))
                tasks.create_task(_register_late(stage, devices[:late], plan.seconds))
                waking = tasks.create_task(_send_wakes(stage, timetable(plan, chance("wakes"))))
                breaking = tasks.create_task(_break_things(faults, plan, chance("order"), waking))
                await waking
                troubles.cancel()
            await stage.fleet.linked()
            result = {
                "nothing_left_in_redis": await stage.drain(plan.patience),
                "faults": dict(breaking.result()),
                "service_faults": dict(sum((sink.faulted for sink in stage.sinks.values()), Counter())),
                "wakes": dict(stage.wakes),
                "checker": await stage.check(plan.patience),
            }
            # The victim's own missed push counts as one lost wake, and the planted loss as another.
            await _plant_faults(stage, redis, next(device for device in devices if device.live))
            planted = await stage.check(plan.patience)
    control = {name: planted[name] for name in ("passed", "lost_wakes", "live_devices_removed")}
    caught = not control["passed"] and control["lost_wakes"] >= 2 and control["live_devices_removed"] >= 1
    passed = result["checker"]["passed"] and result["nothing_left_in_redis"] and caught
    return {**result, "with_planted_faults": control, "passed": passed}
