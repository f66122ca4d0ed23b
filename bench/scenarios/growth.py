"""Whether cost, memory and responsiveness hold as the store grows."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import islice
from statistics import median

from bench.devices import Audience
from bench.processes import memory_mb
from bench.relay import Relay
from bench.report import Report
from bench.rig import Rig, cost, duration
from bench.stalls import watching_health
from pombo_push.protocol.tags import ALL_TAGS
from pombo_push.store.records import History, day_of
from pombo_push.store.registry import PAGE
from pombo_push.store.store import Store, open_redis

_ROUTES = ("/admin/stats", "/metrics", "/admin/registrations?tag=0x00")
_COMMANDS = ("info", "stats")


def million(rig: Rig, report: Report) -> None:
    """All 256 tags woken at 1,000,000 registrations, against 100,000."""
    stores = {Relay(rig): _spread(rig.scaled(size)) for size in (100_000, 1_000_000)}
    small, large = stores
    count = sum(audience.size for audience in stores[large])
    with ExitStack() as stack:
        for relay, audiences in stores.items():
            asyncio.run(_seed(rig, relay, audiences))
            stack.enter_context(relay.started())
            relay.fan_out(audiences[0])
        delays = {relay: stack.enter_context(watching_health(relay)) for relay in stores}
        runners = {relay: partial(relay.fan_out, *audiences) for relay, audiences in stores.items()}
        results = rig.in_turn(runners, rounds=3, warm_up=0)
        longest_delay = delays[large]()

        what = f"{count:,} mixed registrations, all tags woken"
        report.under(f"{what}: the relay's peak memory", memory_mb(large.pid, "VmHWM"), 250, "{:.0f} MB")
        report.under("Redis, for each registration", asyncio.run(_used(large)) / count, 450, "{:.0f} bytes")
        ours, base = cost(results[large]), cost(results[small])
        what = f"CPU per push ({ours:.1f} µs) against that at a tenth of the size ({base:.1f} µs)"
        report.under(what, ours / base, 1.25, "{:.2f}x")
        report.under("The slowest answer from `/healthz` meanwhile", longest_delay * 1000, 50, "{:.0f} ms")
        first = cost(results[large][:1])
        report.note("CPU per push for a device's first of the day, which is recorded", f"{first:.1f} µs")
        report.note("Time to reach them all", f"{duration(results[large]):.1f} s")
        report.note("Start to ready, with Redis loading them", f"{large.seconds_to_ready:.1f} s")
        _time_reports(large, report)


def one_tag(rig: Rig, report: Report) -> None:
    """40,000 devices under one tag, against 10,000."""
    audiences = {Relay(rig): Audience(ALL_TAGS[0], rig.scaled(size)) for size in (10_000, 40_000)}
    with ExitStack() as stack:
        for relay, audience in audiences.items():
            asyncio.run(_seed(rig, relay, [audience]))
            stack.enter_context(relay.started())
        runners = {relay: partial(relay.fan_out, audience) for relay, audience in audiences.items()}
        short, long = map(duration, rig.in_turn(runners, rounds=3).values())
        less, more = (memory_mb(relay.pid, "VmHWM") for relay in audiences)
    few, many = (audience.size for audience in audiences.values())
    what = f"{many:,} devices under one tag ({long:.2f} s): time per device against {few:,} ({short:.2f} s)"
    report.under(what, long / many / (short / few), 1.25, "{:.2f}x")
    report.under(
        f"The relay's peak memory ({more:.0f} MB against {less:.0f} MB)", more / less, 1.1, "{:.2f}x"
    )


def _spread(size: int) -> list[Audience]:
    each, rest = divmod(max(size, len(ALL_TAGS)), len(ALL_TAGS))
    return [Audience(tag, each + (index < rest)) for index, tag in enumerate(ALL_TAGS)]


async def _seed(rig: Rig, relay: Relay, audiences: Sequence[Audience]) -> None:
    """Straight into the stopped relay's store: sealing and opening a million would take minutes."""
    history = History(day_of(time.time()), day_of(time.time()))
    async with open_redis(None, relay.folder / "data") as client:
        store = Store(client, relay.key, sum(audience.size for audience in audiences))
        await store.claim()
        rows = (store.registry.row(a.tag, s, history) for a in audiences for s in a.subscriptions(rig.sink))
        while page := list(islice(rows, PAGE)):
            await store.registry.write(page)


async def _used(relay: Relay) -> int:
    async with open_redis(None, relay.folder / "data") as client:
        return int((await client.info("memory"))["used_memory"])


def _time_reports(relay: Relay, report: Report) -> None:
    calls = {f"`GET {path}`": partial(relay.request, path) for path in _ROUTES}
    calls |= {f"`pombo-push {name}`": partial(relay.command, name) for name in _COMMANDS}
    for what, call in calls.items():
        times = []
        for _ in range(3):
            start = time.monotonic()
            call()
            times.append(time.monotonic() - start)
        report.note(f"{what} at that size", f"{median(times) * 1000:,.0f} ms")
