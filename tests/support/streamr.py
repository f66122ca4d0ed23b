"""Peers of our own, a stranger that speaks the wire format by hand, and a link that can be cut."""

import asyncio
import json
import os
import time
from contextlib import AsyncExitStack, suppress

import aiohttp
from coincurve import PrivateKey

from pombo_push.streamr import schema
from pombo_push.streamr.config import Address, EntryPoint, PeerConfig, Timers
from pombo_push.streamr.contact import Contact
from pombo_push.streamr.ids import StreamPart, is_offerer
from pombo_push.streamr.messages import sign
from pombo_push.streamr.peer import Peer
from pombo_push.streamr.rpc import headers, new_id
from tests.support import eventually, free_port

STREAM = "0x" + "ab" * 20 + "/push"
PART = StreamPart(STREAM)
PATIENT = Timers(last_retry=0.5, handshake=30, keep_alive=10)


def signed(content, stream_id=STREAM):
    return sign(stream_id, content, PrivateKey(), time.time_ns() // 10**6, new_id()[:20])


def id_that(*, offers_to=None, answers_to=None):
    """A node id that has the given WebRTC role toward another."""
    while True:
        node_id = os.urandom(20)
        if is_offerer(node_id, offers_to) if offers_to else is_offerer(answers_to, node_id):
            return node_id


class Subscriber(Peer):
    def __init__(self, config, **options):
        self.received, self.drops = [], []
        super().__init__(config, self.received.append, self.drops.append, **options)

    def values(self):
        return [json.loads(content) for content in self.received]

    async def until_ready(self, timeout=30):
        await eventually(lambda: self.status().ready, timeout)


class Network(AsyncExitStack):
    """Starts things for a test and stops them after it."""

    async def subscriber(self, *entry_points, port=True, wait=True, timers=PATIENT, **options):
        """With no entry point it is one. `port` is a number, True for any, or None for WebRTC only."""
        if port:
            port = free_port() if port is True else port
            options = {"listen": ("127.0.0.1", port), "public_url": f"ws://127.0.0.1:{port}"} | options
        config = PeerConfig(options.pop("stream_id", STREAM), entry_points, timers=timers, **options)
        peer = await self.enter_async_context(Subscriber(config))
        if wait:
            await peer.until_ready()
        return peer

    async def publisher(self, *entry_points, timers=PATIENT, **options):
        return await self.enter_async_context(
            Peer(PeerConfig(STREAM, entry_points, timers=timers, **options))
        )

    async def stranger(self, entry_point, **options):
        return await self.enter_async_context(Stranger(entry_point, **options))

    async def cable(self, entry_point, port=0):
        return await self.enter_async_context(Cable(entry_point, port))


async def publish(entry_point, *contents, **options):
    """As a short-lived publisher."""
    async with Peer(PeerConfig(STREAM, (entry_point,), timers=PATIENT, **options)) as peer:
        for content in contents:
            await peer.publish(content, PrivateKey(), timeout=30)


def rpc_frame(service, method, body, call_id="0", **fields):
    packed = schema.Packed(type_url=schema.type_url(method.request), value=body)
    rpc = schema.Rpc(headers=headers(method), body=packed, id=call_id)
    return schema.Frame(id=new_id(), service=service, rpc=rpc, **fields).SerializeToString()


def message_frame(wire, part=PART):
    return rpc_frame(part.delivery_service, schema.DELIVER, wire)


class Stranger:
    """A node that does only what it is told: it answers nothing, and keeps every frame that it gets."""

    def __init__(self, entry_point, node_id=None, version=schema.VERSION):
        self.contact = Contact.new(node_id or os.urandom(20))
        self.frames = []
        self._entry_point = entry_point
        self._version = version
        self._replies = {}

    async def __aenter__(self):
        self._session = aiohttp.ClientSession()
        self.socket = await self._session.ws_connect(str(self._entry_point.address))
        target = Contact.new(self._entry_point.node_id)
        hello = schema.Hello(source=self.contact.wire, target=target.wire, version=self._version)
        await self.send(schema.Frame(id=new_id(), service=schema.HANDSHAKER, hello=hello).SerializeToString())
        self.welcome = schema.Frame.FromString(await self.socket.receive_bytes()).welcome
        self._reader = asyncio.create_task(self._read())
        return self

    async def __aexit__(self, *_):
        self._reader.cancel()
        await asyncio.wait([self._reader])
        await self.socket.close()
        await self._session.close()

    async def _read(self):
        async for message in self.socket:
            frame = schema.Frame.FromString(message.data)
            if reply := self._replies.pop(frame.rpc.id, None):
                reply.set_result(frame.rpc)
            else:
                self.frames.append(frame)

    @property
    def closed(self):
        return self.socket.closed

    def stop_reading(self):
        self._reader.cancel()

    async def send(self, frame):
        await self.socket.send_bytes(frame)

    async def notify(self, service, method, **fields):
        await self.send(rpc_frame(service, method, method.request(**fields).SerializeToString()))

    async def answer(self, frame, response):
        header = schema.Header(key="response", value="response")
        rpc = schema.Rpc(headers=[header], id=frame.rpc.id, body=schema.pack(response))
        await self.send(schema.Frame(id=new_id(), service=frame.service, rpc=rpc).SerializeToString())

    async def raw_call(self, service, method, **fields):
        call_id = new_id()
        reply = self._replies[call_id] = asyncio.get_running_loop().create_future()
        await self.send(rpc_frame(service, method, method.request(**fields).SerializeToString(), call_id))
        return await asyncio.wait_for(reply, 60)

    async def call(self, service, method, **fields):
        reply = await self.raw_call(service, method, **fields)
        assert not reply.HasField("error")
        return method.response.FromString(reply.body.value)

    async def sync(self):
        """Return once the node has handled all that we sent, and we have all that it sent meanwhile."""
        await self.call(schema.CONNECTION_MANAGER, schema.LOCK)

    async def route(self, target, service, method, sender=None, **fields):
        """Send a routed request, in anyone's name."""
        source = (sender or self.contact).wire
        frame = rpc_frame(service, method, method.request(**fields).SerializeToString(), source=source)
        parcel = {"id": new_id(), "source": source, "target": target, "frame": frame}
        return await self.call(schema.LAYER_0, schema.ROUTE, path=[self.contact.wire], **parcel)

    async def befriend(self):
        return await self.call(PART.delivery_service, schema.BEFRIEND, part=PART.id)

    def got(self, method, *, routed=False):
        """The requests of one kind that have come."""
        frames = [schema.Frame.FromString(p.frame) for p in self.got(schema.ROUTE)] if routed else self.frames
        bodies = (frame.rpc.body for frame in frames)
        return [
            method.request.FromString(b.value)
            for b in bodies
            if b.type_url == schema.type_url(method.request)
        ]

    def messages(self):
        return [message.content.data for message in self.got(schema.DELIVER)]


class Cable:
    """A TCP relay to an entry point. `cut` makes its connections drop everything, yet stay open."""

    def __init__(self, entry_point, port=0):
        self._far, self._port = entry_point, port
        self._writers = []
        self._cut = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._join, "127.0.0.1", self._port)
        port = self._server.sockets[0].getsockname()[1]
        self.entry_point = EntryPoint(self._far.node_id, Address("127.0.0.1", port, tls=False))
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for writer in self._writers:
            writer.transport.abort()
        await asyncio.sleep(0.01)

    @property
    def connections(self):
        return len(self._writers) // 2

    def cut(self):
        self._cut.update(self._writers)

    async def _join(self, near_reader, near_writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._far.address.port)
        self._writers += [near_writer, far_writer]
        await asyncio.gather(self._copy(near_reader, far_writer), self._copy(far_reader, near_writer))

    async def _copy(self, reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                if writer not in self._cut:
                    writer.write(data)
        if writer not in self._cut:
            writer.close()
