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

_TAGS_IN_A_ROUND = 32
_ROUTES = ("/admin/stats", "/metrics", "/admin/registrations?tag=0x00")
_COMMANDS = ("info", "stats")


def million(rig: Rig, report: Report) -> None:
    """All 256 tags woken at 1,000,000 registrations, and the cost of a push against that at 100,000."""
    stores = {Relay(rig): _spread(rig.scaled(size)) for size in (100_000, 1_000_000)}
    small, large = stores
    with ExitStack() as stack:
        for relay, audiences in stores.items():
            asyncio.run(_seed(rig, relay, audiences))
            stack.enter_context(relay.started())
        _wake_all(large, stores[large], report)

        small.fan_out(*stores[small][:_TAGS_IN_A_ROUND])
        runners = {relay: partial(relay.fan_out, *stores[relay][:_TAGS_IN_A_ROUND]) for relay in stores}
        base, ours = map(cost, rig.in_turn(runners, rounds=3, warm_up=0).values())
        what = f"CPU per push at that size ({ours:.1f} µs) against a tenth of it ({base:.1f} µs)"
        report.under(what, ours / base, 1.25, "{:.2f}x")
        _time_reports(large, report)


def _wake_all(relay: Relay, audiences: Sequence[Audience], report: Report) -> None:
    """Once only, as it takes over a minute. It is the hardest case: a day's first push is also recorded."""
    relay.fan_out(audiences[0])
    with watching_health(relay) as longest_wait:
        sample = relay.fan_out(*audiences)
        stall = longest_wait()
    what = f"{sample.pushes:,} mixed registrations, all tags woken at once: time to reach them all"
    report.note(f"{what} ({cost([sample]):.1f} µs of CPU each)", f"{sample.to_last_reply:.1f} s")
    report.under("The relay's peak memory", memory_mb(relay.pid, "VmHWM"), 250, "{:.0f} MB")
    report.under(
        "Redis, for each registration", asyncio.run(_used(relay)) / sample.pushes, 450, "{:.0f} bytes"
    )
    report.under("The slowest answer from `/healthz` meanwhile", stall * 1000, 50, "{:.0f} ms")
    held = relay.metric("longest_stall_seconds") * 1000
    report.note("The event loop's longest delay, as the relay samples it", f"{held:.0f} ms")
    report.note("Start to ready, with Redis loading them", f"{relay.seconds_to_ready:.1f} s")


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
