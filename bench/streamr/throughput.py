"""Verified messages per CPU-second: our peer beside the official SDK's subscriber."""

import asyncio
import sys
import time

from coincurve import PrivateKey

from bench.processes import Meter
from pombo_push.chain import POLYGON
from pombo_push.protocol.messages import ChannelType, Wake
from pombo_push.protocol.tags import parse_tag
from pombo_push.streamr.config import EntryPoint
from pombo_push.streamr.ids import StreamPart
from tests.support.anvil import Anvil
from tests.support.official import Official, Script
from tests.support.streamr import Stranger, message_frame, signed

OPTIONS = {"messages": 10_000}
GOAL = 15
WARM_UP = 1000
BURST = 200  # With more at once, the default SDK's chain calls begin to fail.
STALL_SECONDS = 10


async def feed(stranger, frames, count):
    """Send in bursts, each after the last has arrived. Returns how many arrived."""
    start = arrived = await count()
    for offset in range(0, len(frames), BURST):
        burst = frames[offset : offset + BURST]
        for frame in burst:
            await stranger.send(frame)
        due, deadline = arrived + len(burst), time.monotonic() + STALL_SECONDS
        await stranger.sync()
        while (arrived := await count()) < due and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
    return arrived - start


async def measure(entry_point, pid, frames, count):
    async with Stranger(entry_point) as stranger:
        await feed(stranger, frames[:WARM_UP], count)
        meter = Meter(pid)
        arrived = await feed(stranger, frames[WARM_UP:], count)
        return {"received": arrived, "per_cpu_second": round(arrived / meter.when_quiet())}


async def ours(stream_id, frames):
    async with Script(sys.executable, "-m", "bench.streamr.subscriber", stream_id) as script:
        entry_point = EntryPoint.parse(await script.command("address"))
        return await measure(entry_point, script.process.pid, frames, lambda: script.command("count"))


async def official(stream_id, frames, chain):
    """The chain's and the entry point's own CPU time is not counted."""
    async with Official() as entry_host, Official() as host:
        node = await host.subscriber(
            [await entry_host.entry_point()], stream_id, count_only=True, chain=chain
        )
        return await measure(node.entry_point, host.process.pid, frames, lambda: node.command("count"))


async def run(messages):
    with Anvil() as anvil:
        part = StreamPart(anvil.create_push_stream(PrivateKey().public_key))
        wake = Wake.proven(parse_tag("0x2a"), 179_000_000, 12_345, ChannelType.PUBLIC).encode(
            1_790_000_000_000
        )
        frames = [message_frame(signed(wake, part.stream_id), part) for _ in range(WARM_UP + messages)]
        chain = {"url": anvil.url, "id": anvil.chain_id, "registry": POLYGON.stream_registry}
        figures = {
            "ours": await ours(part.stream_id, frames),
            "sdk_default": await official(part.stream_id, frames, chain),
            "sdk_without_chain_or_ordering": await official(part.stream_id, frames, None),
        }
    ratio = figures["ours"]["per_cpu_second"] / figures["sdk_default"]["per_cpu_second"]
    complete = figures["ours"]["received"] == messages
    return figures | {"times_the_default": round(ratio, 1), "goal_met": complete and ratio >= GOAL}
