"""Official Streamr nodes on loopback, hosted by one Node.js process (about a second to start).

async with Official() as official:
    entry = await official.entry_point()                     # an EntryPoint, or use a relay's own
    await official.publish([entry], stream_id, [{"a": 1}])   # a short-lived publisher, as Pombo's apps are
    subscriber = await official.subscriber([entry], stream_id)
    await eventually(lambda: subscriber.received == [{"a": 1}])
"""

import asyncio
import itertools
import json
import os
import tempfile
from dataclasses import dataclass, field

from pombo_push.streamr.config import Address, EntryPoint
from tests.support import ROOT, free_port

JS = ROOT / "tests" / "js"
COMMAND_SECONDS = 90


def descriptor(entry):
    """An entry point, given as such or as text, as the SDK takes it."""
    entry = EntryPoint.parse(str(entry))
    address = entry.address
    return {
        "nodeId": entry.node_id.hex(),
        "websocket": {"host": address.url_host, "port": address.port, "tls": address.tls},
    }


def as_text(content):
    """Text and bytes go as they are, anything else as JSON."""
    if isinstance(content, bytes):
        return content.decode()
    return content if isinstance(content, str) else json.dumps(content)


class Script:
    """A program that answers commands given as JSON lines."""

    def __init__(self, *argv):
        self._argv = argv
        self._ids = itertools.count()
        self._replies = {}

    async def __aenter__(self):
        self._home = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.process = await asyncio.create_subprocess_exec(
            *self._argv,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=os.environ | {"HOME": self._home.name},
            limit=2**22,
        )
        self._reader = asyncio.create_task(self._read())
        return self

    async def __aexit__(self, *_):
        self.process.stdin.close()
        try:
            await asyncio.wait_for(self.process.wait(), 15)
        finally:
            await self.kill()
            self._home.cleanup()

    async def kill(self):
        """End the process with no goodbye, as a crash would."""
        if self.process.returncode is None:
            self.process.kill()
        await self.process.wait()
        await self._reader

    async def _read(self):
        async for line in self.process.stdout:
            message = json.loads(line) if line.startswith(b"{") else {}
            if "id" not in message:
                self.on_event(message)
            elif not (reply := self._replies.pop(message["id"])).done():
                reply.set_result(message)
        for reply in self._replies.values():
            if not reply.done():
                reply.set_result({"error": f"{self._argv[-1]} has ended"})

    def on_event(self, event):
        """For what the script says unasked."""

    async def command(self, command, **options):
        number = next(self._ids)
        reply = self._replies[number] = asyncio.get_running_loop().create_future()
        self.process.stdin.write(json.dumps({"id": number, "command": command, **options}).encode() + b"\n")
        message = await asyncio.wait_for(reply, COMMAND_SECONDS)
        assert "error" not in message, message["error"]
        return message["result"]


@dataclass
class OfficialNode:
    host: "Official"
    node_id: bytes
    port: int | None
    stream_id: str | None = None
    received: list = field(default_factory=list)
    """The parsed contents of the messages that it has verified."""

    @property
    def entry_point(self):
        return EntryPoint(self.node_id, Address("127.0.0.1", self.port, tls=False))

    async def command(self, command, **options):
        return await self.host.command(command, nodeId=self.node_id.hex(), streamId=self.stream_id, **options)

    async def publish(self, contents, keys=(), wait=30):
        """Wait for a neighbour, then send each content under a one-time key, or its own of `keys`."""
        texts, secrets = [as_text(c) for c in contents], [key and "0x" + key.to_hex() for key in keys]
        return await self.command("publish", contents=texts, keys=secrets, waitMs=wait * 1000)

    async def neighbours(self):
        return [bytes.fromhex(node_id) for node_id in await self.command("neighbours")]

    async def stop(self):
        await self.command("stop")


class Official(Script):
    def __init__(self):
        super().__init__("node", "--no-warnings", JS / "nodes.js")
        self._nodes = {}

    def on_event(self, event):
        if "content" in event:
            self._nodes[event["nodeId"]].received.append(event["content"])

    async def _start(self, kind, entry_points, stream_id, node_id, port, **options):
        node = OfficialNode(self, node_id or os.urandom(20), free_port() if port is True else port, stream_id)
        self._nodes[node.node_id.hex()] = node
        await node.command(kind, port=node.port, entryPoints=list(map(descriptor, entry_points)), **options)
        return node

    async def entry_point(self, like=None):
        """The entry point of a new network; with `like`, under that one's id and port."""
        node = await self.dht_node([], like and like.node_id, like.address.port if like else True)
        return node.entry_point

    async def dht_node(self, entry_points, node_id=None, port=True):
        """A node in no stream. `port` is a number, True for any, or None for WebRTC only."""
        return await self._start("dht", entry_points, None, node_id, port)

    async def client(self, entry_points, stream_id, node_id=None, port=None, **options):
        """An SDK client, which joins when it first publishes."""
        return await self._start("client", entry_points, stream_id, node_id, port, **options)

    async def subscriber(self, entry_points, stream_id, node_id=None, port=True, count_only=False, **options):
        node = await self.client(entry_points, stream_id, node_id, port, **options)
        await node.command("subscribe", countOnly=count_only)
        return node

    async def publish(self, entry_points, stream_id, contents, keys=(), linger=0.5, **options):
        """Join with no port, publish, stay for `linger` seconds and leave."""
        node = await self.client(entry_points, stream_id, **options)
        result = await node.publish(contents, keys)
        assert result["neighbours"], "the official publisher found no neighbour"
        await asyncio.sleep(linger)
        await node.stop()
        return result
