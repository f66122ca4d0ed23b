"""Our peer in a process of its own, counting verified messages. It answers each line with its count."""

import asyncio
import json
import sys

import uvloop

from pombo_push.streamr.config import PeerConfig
from pombo_push.streamr.peer import Peer


async def main(stream_id):
    count = 0

    def on_message(_):
        nonlocal count
        count += 1

    async with Peer(PeerConfig(stream_id, listen=("127.0.0.1", 0)), on_message) as peer:
        commands = asyncio.StreamReader()
        loop = asyncio.get_running_loop()
        await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(commands), sys.stdin)
        async for line in commands:
            request = json.loads(line)
            result = count if request["command"] == "count" else str(peer.entry_point)
            print(json.dumps({"id": request["id"], "result": result}), flush=True)


uvloop.run(main(sys.argv[1]))
