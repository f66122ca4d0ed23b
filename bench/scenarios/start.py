"""A relay's first start, and its size at rest."""

import time
from functools import partial
from statistics import median

import psutil

from bench.devices import Audience
from bench.processes import memory_mb
from bench.relay import Relay
from bench.report import Report
from bench.rig import Rig
from pombo_push.protocol.tags import ALL_TAGS

_REST_SECONDS = 1


def start_and_idle(rig: Rig, report: Report) -> None:
    """From the command to `/readyz` in an empty folder, and memory at rest, with every service set up."""
    (rounds,) = rig.in_turn({"start": partial(_start_once, rig)}, rounds=3).values()
    ready, idle, redis, used = map(median, zip(*rounds, strict=True))
    report.under("First start to ready", ready, 2, "{:.2f} s")
    report.under(f"The idle relay's memory (its Redis has another {redis:.0f} MB)", idle, 100, "{:.0f} MB")
    report.under("The same, once it has pushed through all three services", used, 100, "{:.0f} MB")


def _start_once(rig: Rig) -> tuple[float, float, float, float]:
    audience = Audience(ALL_TAGS[0], 3)
    with Relay(rig).started() as relay:
        time.sleep(_REST_SECONDS)
        idle = memory_mb(relay.pid)
        redis = sum(memory_mb(child.pid) for child in psutil.Process(relay.pid).children())
        relay.register(audience)
        relay.fan_out(audience)
        return relay.seconds_to_ready, idle, redis, memory_mb(relay.pid)
