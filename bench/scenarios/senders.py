"""Pushes per CPU-second, one service at a time."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from bench.devices import Audience
from bench.peers import LIBRARIES, go_sender, h2load, start_peer
from bench.relay import OURS, Relay
from bench.report import Report, SenderCost
from bench.rig import Rig, Sample, cost, duration
from bench.sink import PROVIDERS
from pombo_push.protocol.tags import ALL_TAGS

DEVICES = 4000
TIMES_GO = {"apns": 2, "fcm": 2, "webpush": 1.2}
FLOOR = "h2load (the floor)"

_FAN_OUTS = 4  # In one round of a fast sender, so that each round has its share of garbage collection.


def quick(rig: Rig, report: Report) -> None:
    """Only the Go sender and us, for tuning. Not part of the full run."""
    _compare(rig, report, with_libraries=False)


def everyone(rig: Rig, report: Report) -> None:
    """Pushes per CPU-second to 4,000 devices: us, Go, the Node and Python libraries, h2load."""
    _compare(rig, report, with_libraries=True)


def _compare(rig: Rig, report: Report, *, with_libraries: bool) -> None:
    with Relay(rig).started() as relay:
        for tag, provider in zip(ALL_TAGS, rig.providers, strict=False):
            audience = Audience(tag, rig.scaled(DEVICES), (provider,))
            relay.register(audience)
            results = _take_turns(rig, relay, audience, with_libraries)
            go = cost(results[go_sender(provider).label])
            for sender, samples in results.items():
                seconds = None if sender == FLOOR else duration(samples)
                report.costs.append(SenderCost(provider, sender, cost(samples), go, seconds))
            what = f"{PROVIDERS[provider]}, {audience.size:,} devices: pushes per CPU-second against Go"
            report.at_least(what, go / cost(results[OURS]), TIMES_GO[provider], "{:.2f}x")


def _take_turns(rig: Rig, relay: Relay, audience: Audience, with_libraries: bool) -> dict[str, list[Sample]]:
    (provider,) = audience.providers
    with ExitStack() as peers:
        go = go_sender(provider)
        runners: dict[str, Callable[[], Sample]] = {
            OURS: partial(_several, partial(relay.fan_out, audience)),
            go.label: partial(_several, peers.enter_context(start_peer(rig, go, audience)).fan_out),
        }
        if with_libraries:
            for peer in LIBRARIES[provider]:
                runners[peer.label] = peers.enter_context(start_peer(rig, peer, audience)).fan_out
            if provider == "apns":
                runners[FLOOR] = partial(h2load, rig, audience)
        return rig.in_turn(runners, rounds=3 if with_libraries else 5)


def _several(fan_out: Callable[[], Sample]) -> Sample:
    pushes, cpu, arrivals, replies = zip(*(fan_out() for _ in range(_FAN_OUTS)), strict=True)
    return Sample(sum(pushes), sum(cpu), sum(arrivals) / _FAN_OUTS, sum(replies) / _FAN_OUTS)
