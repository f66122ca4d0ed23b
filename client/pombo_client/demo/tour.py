"""One message's way, step by step. Every value shown is read from the running parts."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from rich.console import Console
from rich.text import Text

from pombo_client.channel import Channel
from pombo_client.testing.collisions import colliding_channel
from pombo_client.testing.device import FakeDevice
from pombo_client.testing.kit import Kit
from pombo_push.protocol.messages import MAX_MESSAGE_BYTES
from pombo_push.protocol.proof import DEFAULT_DIFFICULTY
from pombo_push.streamr.config import EntryPoint, PeerConfig
from pombo_push.streamr.peer import Peer

_CHANNEL = Channel("example.eth/garden-1")
_MESSAGE = {"text": "The tomatoes are ripe"}
_KINDS = {"Browser": "webpush", "Android": "fcm", "iPhone": "apns"}
_NEIGHBOUR = "Stranger"


class Step(NamedTuple):
    name: str
    title: str
    lines: list[str]
    facts: dict[str, Any]


async def show_tour(as_json: bool) -> None:
    console, facts = Console(highlight=False, soft_wrap=True), {}
    async with Kit({"POW_DIFFICULTY": DEFAULT_DIFFICULTY}) as kit:
        async for step in _steps(kit):
            facts[step.name] = step.facts
            if not as_json:
                console.print(Text(f"{len(facts)}. {step.title}", style="bold cyan"))
                console.print(Text("".join(f"   {line}\n" for line in step.lines)))
    if as_json:
        print(json.dumps(facts))


async def _steps(kit: Kit) -> AsyncIterator[Step]:
    yield Step(
        "relay",
        "A real relay starts on loopback, with emulated push services",
        [f"Stream   {kit.push_stream}", f"Key      {kit.relay_key}"],
        {"pushStream": kit.push_stream, "relayKey": kit.relay_key},
    )
    devices = {name: kit.device(kind) for name, kind in (_KINDS | {_NEIGHBOUR: "webpush"}).items()}
    yield await _register(kit, devices)
    yield await _wake(kit)
    pushes = {name: await device.next_push() for name, device in devices.items()}
    yield Step(
        "pushes",
        "The relay pushes to every device under the tag: no content, sender or channel",
        [
            f"{name:<9}{devices[name].emulated.service.name}, {len(push.request.body)} bytes over "
            f"{push.request.connection.protocol}"
            for name, push in pushes.items()
        ]
        + ["The browser decrypts", pushes["Browser"].data.decode()],
        {name: push.payload for name, push in pushes.items()},
    )
    shown = {
        name: [news.content for news in await devices[name].receiver.receive(push.data)]
        for name, push in pushes.items()
    }
    yield Step(
        "shown",
        "Each device asks its own channel's storage node whether there is news",
        [
            f"{name:<9}shows {news[0]['text']!r}" if news else f"{name:<9}finds nothing new, and stays silent"
            for name, news in shown.items()
        ],
        shown,
    )


async def _register(kit: Kit, devices: dict[str, FakeDevice]) -> Step:
    other = colliding_channel(_CHANNEL)
    channels = {name: other if name == _NEIGHBOUR else _CHANNEL for name in devices}
    overheard: asyncio.Queue[bytes] = asyncio.Queue()
    config = PeerConfig(kit.push_stream, (EntryPoint.parse(kit.entry_point),), egress=kit.egress)
    async with Peer(config, overheard.put_nowait, max_content_bytes=MAX_MESSAGE_BYTES) as listener:
        await listener.wait_for_neighbour(kit.timeout)
        for name, device in devices.items():
            await device.register(channels[name])
        envelope = json.loads(await asyncio.wait_for(overheard.get(), kit.timeout))
    short = {name: f"{value[:8]}…" if len(str(value)) > 8 else value for name, value in envelope.items()}
    return Step(
        "registrations",
        "Four devices register, sealed to the relay's key. Two channels share a tag",
        [
            *(
                f"{name:<9}follows {channel.stream_id:<26} tag {channel.tag}"
                for name, channel in channels.items()
            ),
            "A listener on the stream sees only",
            json.dumps(short, ensure_ascii=False, separators=(",", ":")),
        ],
        {"envelope": envelope, "tags": {name: channel.tag for name, channel in channels.items()}},
    )


async def _wake(kit: Kit) -> Step:
    started = time.perf_counter()
    wake = await kit.post(_CHANNEL, _MESSAGE)
    took = (time.perf_counter() - started) * 1000
    return Step(
        "wake",
        "Someone writes in the garden, and pays for a wake with a proof of work",
        [
            f"Keccak of {wake.tag}:{wake.epoch}:{wake.nonce} is",
            wake.pow,
            f"Found, published under a new key and accepted in {took:.0f} ms",
        ],
        {"tag": wake.tag, "epoch": wake.epoch, "nonce": wake.nonce, "pow": wake.pow},
    )
