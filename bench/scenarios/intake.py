"""Messages from the stream: each signed by a key of its own, and sent over a Streamr connection."""

import asyncio
import json
from collections.abc import Sequence
from functools import partial
from statistics import median

import uvloop
from coincurve import PrivateKey

from bench.devices import Audience
from bench.processes import Meter, wait_for
from bench.relay import Relay
from bench.report import Report
from bench.rig import Rig
from pombo_push.protocol.messages import MAX_MESSAGE_BYTES
from pombo_push.protocol.tags import ALL_TAGS
from pombo_push.streamr.config import EntryPoint, PeerConfig
from pombo_push.streamr.peer import Peer

_WAKES, _REGISTRATIONS = 10_000, 5000
_WOKEN_TAGS = ALL_TAGS[:16]
_AT_ONCE = 100
_TIMEOUT_SECONDS = 30


def from_the_stream(rig: Rig, report: Report) -> None:
    """Wakes and sealed registrations taken from the stream, per CPU-second."""
    unused_tags = list(ALL_TAGS[len(_WOKEN_TAGS) :])
    registered: list[Audience] = []

    def wakes() -> float:
        keys = [PrivateKey() for _ in range(rig.scaled(_WAKES))]
        messages = rig.wakes.on([_WOKEN_TAGS[index % len(_WOKEN_TAGS)] for index in range(len(keys))])
        return _rate(relay, "wake", list(zip(messages, keys, strict=True)))

    def registrations() -> float:
        registered.append(Audience(unused_tags.pop(), rig.scaled(_REGISTRATIONS)))
        return _rate(relay, "registration", list(relay.registrations(registered[-1:])))

    with Relay(rig).started() as relay:
        # Nobody is under the woken tags: pushes are not the intake's cost.
        rates = rig.in_turn({"wakes": wakes, "registrations": registrations}, rounds=3)
        relay.fan_out(*registered)  # Shows that each registration was stored whole.
    for what, least in (("wakes", 8000), ("registrations", 4000)):
        report.at_least(
            f"Intake from the stream: {what} per CPU-second", median(rates[what]), least, "{:,.0f}"
        )


def _rate(relay: Relay, outcome: str, messages: Sequence[tuple[bytes, PrivateKey]]) -> float:
    accepted = partial(relay.metric, "messages_total", outcome=outcome)
    info = json.loads(relay.command("info", "--json"))
    config = PeerConfig(info["pushStream"], (EntryPoint.parse(info["entryPoint"]),))
    expected = accepted() + len(messages)
    cpu = uvloop.run(_publish(config, messages, relay.pid))
    wait_for(lambda: accepted() == expected, f"the relay to accept every {outcome}", _TIMEOUT_SECONDS)
    return len(messages) / cpu


async def _publish(config: PeerConfig, messages: Sequence[tuple[bytes, PrivateKey]], pid: int) -> float:
    queue = iter(messages)

    async def work() -> None:
        for content, key in queue:
            await peer.publish(content, key, _TIMEOUT_SECONDS)

    async with Peer(config, max_content_bytes=MAX_MESSAGE_BYTES) as peer:
        await peer.wait_for_neighbour(_TIMEOUT_SECONDS)
        meter = Meter(pid)
        await asyncio.gather(*(work() for _ in range(_AT_ONCE)))
        return await asyncio.to_thread(meter.when_quiet)
