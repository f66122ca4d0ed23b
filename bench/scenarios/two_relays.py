"""Relays that share a Redis."""

import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from coincurve import PrivateKey

from bench.devices import Audience
from bench.processes import SENDER_CORE, free_port, listens, running, wait_for
from bench.relay import Relay, fan_out
from bench.report import Report
from bench.rig import Rig, Sample, cost
from pombo_push.protocol.tags import ALL_TAGS
from pombo_push.store.private import find_server

_TAGS = 16


def sharing(rig: Rig, report: Report) -> None:
    """Two relays on one Redis against one relay, with 16 tags of 1,000 devices woken at once."""
    audiences = [Audience(tag, rig.scaled(1000)) for tag in ALL_TAGS[:_TAGS]]
    with ExitStack() as stack:
        _, wake_one = _fleet(rig, stack, 1, audiences)
        pair, wake_pair = _fleet(rig, stack, 2, audiences)
        one, two = map(cost, rig.in_turn({1: wake_one, 2: wake_pair}, rounds=5).values())
        pushes = [relay.metric("pushes_total", verdict="ok") for relay in pair]
    share = 100 * max(pushes) / sum(pushes)
    report.under("Two relays on one Redis: the busier one's share of the pushes", share, 60, "{:.0f}%")
    report.under(
        f"Their CPU per push ({two:.1f} µs) against one relay's ({one:.1f} µs)", two / one, 1.15, "{:.2f}x"
    )


def _fleet(
    rig: Rig, stack: ExitStack, size: int, audiences: list[Audience]
) -> tuple[list[Relay], Callable[[], Sample]]:
    port, key = free_port(), PrivateKey()
    command = [find_server(), "--bind", "127.0.0.1", "--port", str(port), "--appendonly", "yes", "--save", ""]
    redis = stack.enter_context(
        running(command, SENDER_CORE, cwd=rig.new_folder(), stdout=subprocess.DEVNULL)
    )
    wait_for(lambda: listens(port), "Redis")
    url = f"redis://127.0.0.1:{port}"
    relays = [stack.enter_context(Relay(rig, key, REDIS_URL=url).started()) for _ in range(size)]
    relays[0].register(*audiences)
    return relays, partial(fan_out, rig, relays, audiences, [redis.pid, *(relay.pid for relay in relays)])
