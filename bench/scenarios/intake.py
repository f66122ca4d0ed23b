"""Messages from the stream: each signed by a key of its own, and passed on as a neighbour would."""

import asyncio
import json
from collections.abc import Iterable, Sequence
from functools import partial
from statistics import median

from bench.devices import Audience
from bench.processes import Meter, wait_for
from bench.relay import Relay
from bench.report import Report
from bench.rig import Rig
from pombo_push.protocol.tags import ALL_TAGS
from pombo_push.streamr.config import EntryPoint
from pombo_push.streamr.ids import StreamPart
from tests.support.streamr import Stranger, message_frame, signed

_WAKES, _REGISTRATIONS = 10_000, 5000
_WOKEN_TAGS = ALL_TAGS[:16]
_BURST = 200
_TIMEOUT_SECONDS = 30


def from_the_stream(rig: Rig, report: Report) -> None:
    """Wakes and sealed registrations taken from the stream, per CPU-second."""
    unused_tags = list(ALL_TAGS[len(_WOKEN_TAGS) :])
    registered: list[Audience] = []

    def wakes() -> float:
        # Nobody is under these tags: pushes are not the intake's cost.
        tags = [_WOKEN_TAGS[index % len(_WOKEN_TAGS)] for index in range(rig.scaled(_WAKES))]
        return _rate(relay, info, "wake", rig.wakes.on(tags))

    def registrations() -> float:
        registered.append(Audience(unused_tags.pop(), rig.scaled(_REGISTRATIONS)))
        return _rate(relay, info, "registration", relay.registrations(registered[-1:]))

    with Relay(rig).started() as relay:
        info = json.loads(relay.command("info", "--json"))
        rates = rig.in_turn({"wakes": wakes, "registrations": registrations}, rounds=3)
        relay.fan_out(*registered)  # Shows that each registration was stored whole.
    for what, least in (("wakes", 8000), ("registrations", 4000)):
        rate = median(rates[what])
        report.at_least(f"Intake from the stream: {what} per CPU-second", rate, least, "{:,.0f}")


def _rate(relay: Relay, info: dict[str, str], outcome: str, messages: Iterable[bytes]) -> float:
    part = StreamPart(info["pushStream"])
    frames = [message_frame(signed(message, part.stream_id), part) for message in messages]
    accepted = partial(relay.metric, "messages_total", outcome=outcome)
    expected = accepted() + len(frames)
    meter = Meter(relay.pid)
    asyncio.run(_pass_on(EntryPoint.parse(info["entryPoint"]), frames))
    # Asking costs the relay CPU, so ask only when it has gone quiet.
    wait_for(lambda: meter.when_quiet() and accepted() == expected, f"every {outcome}", _TIMEOUT_SECONDS)
    return len(frames) / meter.when_quiet()


async def _pass_on(relay: EntryPoint, frames: Sequence[bytes]) -> None:
    async with Stranger(relay) as neighbour:
        for start in range(0, len(frames), _BURST):
            for frame in frames[start : start + _BURST]:
                await neighbour.send(frame)
            await neighbour.sync()
