"""How soon devices are reached. The clock starts as the wake is posted to `/admin/ingest`."""

from functools import partial
from statistics import median, quantiles

from bench.devices import Audience
from bench.peers import IN_TURN, start_peer
from bench.relay import Relay
from bench.report import Report
from bench.rig import Rig, duration
from pombo_push.protocol.tags import ALL_TAGS

_IN_TURN_DEVICES = 100  # All 4,000 would take two minutes a round.


def mixed(rig: Rig, report: Report) -> None:
    """From a wake to the last reply for 4,000 devices on three services, and against one at a time."""
    audience = Audience(ALL_TAGS[0], rig.scaled(4000))
    few = Audience(ALL_TAGS[1], rig.scaled(_IN_TURN_DEVICES), ("webpush",))
    with Relay(rig).started() as relay, start_peer(rig, IN_TURN, few) as in_turn:
        relay.register(audience)
        results = rig.in_turn(
            {"ours": partial(relay.fan_out, audience), "in turn": in_turn.fan_out}, rounds=3
        )
    ours, slow = duration(results["ours"]), duration(results["in turn"]) * audience.size / few.size
    report.under(f"{audience.size:,} mixed devices: wake to last reply", ours, 0.5, "{:.3f} s")
    what = f"The same against web-push one at a time ({slow:.0f} s, extrapolated from {few.size})"
    report.at_least(what, slow / ours, 200, "{:.0f}x")


def latency(rig: Rig, report: Report) -> None:
    """From a wake to the last request's arrival, for 20 and 100 devices on warm connections."""
    audiences = [Audience(ALL_TAGS[0], 20), Audience(ALL_TAGS[1], 100)]
    with Relay(rig).started() as relay:
        relay.register(*audiences)
        runners = {audience.size: partial(relay.fan_out, audience) for audience in audiences}
        results = rig.in_turn(runners, rounds=rig.scaled(200), warm_up=3)
    small, large = ([sample.to_last_arrival * 1000 for sample in samples] for samples in results.values())
    report.under("20 mixed devices: time that the relay adds, median", median(small), 5, "{:.1f} ms")
    report.under(f"The same, 99th percentile of {len(small)}", _p99(small), 20, "{:.1f} ms")
    report.under("100 mixed devices: wake to the last one, 99th percentile", _p99(large), 50, "{:.1f} ms")


def _p99(values: list[float]) -> float:
    return quantiles(values, n=100, method="inclusive")[-1] if len(values) > 1 else values[0]
