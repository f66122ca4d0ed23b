"""A whole relay's memory over a million one-time publishers and a thousand short-lived peers."""

import asyncio
import json
import os
import re
import sys
import tempfile
import time
from subprocess import DEVNULL

from bench.processes import ALL_CORES, Meter, free_port, listens, memory_mb, running
from pombo_push.net.web import Egress, fetch
from pombo_push.protocol.messages import ChannelType, Wake
from pombo_push.protocol.proof import epoch_at, find_nonce
from pombo_push.protocol.tags import parse_tag
from pombo_push.streamr.config import EntryPoint
from pombo_push.streamr.ids import StreamPart
from tests.support import eventually
from tests.support.official import Official
from tests.support.streamr import Stranger, message_frame, signed

OPTIONS = {"messages": 1_000_000, "peers": 1000, "rounds": 20}
GOAL_MB = 150
FLAT_MB = 5  # Allowed growth over the second half.
BURST = 1000
TOGETHER = 5


def wake():
    now_ms = time.time_ns() // 10**6
    tag, epoch, start = parse_tag(f"0x{os.urandom(1).hex()}"), epoch_at(now_ms), int.from_bytes(os.urandom(4))
    nonce = find_nonce(tag, epoch, range(start, start + 1000), difficulty=1)
    return Wake.proven(tag, epoch, nonce, ChannelType.PUBLIC).encode(now_ms)


async def wakes_accepted(admin_port):
    reply = await fetch(Egress(), "GET", f"http://127.0.0.1:{admin_port}/metrics")
    match = re.search(rb'messages_total\{outcome="wake"\} (\S+)', reply.body)
    return int(float(match[1])) if match else 0


async def flood(relay, part, count):
    async with Stranger(relay) as stranger:
        for offset in range(0, count, BURST):
            for frame in [
                message_frame(signed(wake(), part.stream_id), part) for _ in range(min(BURST, count - offset))
            ]:
                await stranger.send(frame)
            await stranger.sync()


async def visits(entry, relay, part, count):
    """Official publishers. Every other one says that it is a browser, and so comes by WebRTC."""
    turn = asyncio.Semaphore(TOGETHER)
    async with Official() as official:

        async def visit(number):
            async with turn:
                publisher = await official.client([entry], part.stream_id, browser=number % 2 == 0)

                async def is_linked():
                    return relay.node_id in await publisher.neighbours()

                await publisher.publish([])
                await eventually(is_linked, 60)
                await publisher.publish([wake()])
                await asyncio.sleep(0.1)
                await publisher.stop()

        await asyncio.gather(*map(visit, range(count)))


async def describe(settings):
    command = (sys.executable, "-m", "pombo_push", "info", "--json")
    process = await asyncio.create_subprocess_exec(
        *command, env=settings, cwd=settings["DATA_DIR"], stdout=asyncio.subprocess.PIPE
    )
    info = json.loads((await process.communicate())[0])
    return EntryPoint.parse(info["entryPoint"]), StreamPart(info["pushStream"])


async def run(messages, peers, rounds):
    port, admin_port, samples, flood_seconds = free_port(), free_port(), [], 0
    async with Official() as official:
        entry = await official.entry_point()
        with tempfile.TemporaryDirectory() as folder:
            # Browsers do not dial a plain websocket on an IPv6 address.
            address = {"STREAMR_LISTEN": f"[::1]:{port}", "STREAMR_PUBLIC_URL": f"ws://[::1]:{port}"}
            settings = address | {"STREAMR_ENTRY_POINTS": str(entry), "DATA_DIR": folder}
            settings |= {"ADMIN_PORT": str(admin_port), "POW_DIFFICULTY": "1", "LOG_LEVEL": "warning"}
            command = (sys.executable, "-m", "pombo_push", "run")
            with running(command, ALL_CORES, settings, cwd=folder, stdout=DEVNULL) as process:
                await eventually(lambda: listens(admin_port), 60)
                relay, part = await describe(settings)
                for _ in range(rounds):
                    meter = Meter(process.pid)
                    await flood(relay, part, messages // rounds)
                    flood_seconds += meter.when_quiet()
                    await visits(entry, relay, part, peers // rounds)
                    samples.append(round(memory_mb(process.pid), 1))
                    print(f"{len(samples)} of {rounds}: {samples[-1]} MB", file=sys.stderr)
                accepted, peak = await wakes_accepted(admin_port), memory_mb(process.pid, "VmHWM")
    sent, growth = (messages // rounds + peers // rounds) * rounds, samples[-1] - samples[(rounds - 1) // 2]
    return {
        "sent": sent,
        "accepted": accepted,
        "wakes_per_cpu_second_with_redis": round(messages / flood_seconds),
        "resident_mb": samples,
        "peak_mb": round(peak, 1),
        "goal_met": accepted == sent and peak < GOAL_MB and growth < FLAT_MB,
    }
