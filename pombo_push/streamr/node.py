"""A node of the Streamr network: everything below the stream, wired together."""

import asyncio
import os
import random
from collections.abc import Callable, Coroutine
from typing import Any

from google.protobuf.message import DecodeError

from pombo_push.errors import Unavailable
from pombo_push.streamr import schema
from pombo_push.streamr.bounded import Tasks, wait_for_event
from pombo_push.streamr.config import NODE_ID_BYTES, Address, PeerConfig
from pombo_push.streamr.connector import Connector
from pombo_push.streamr.contact import Contact
from pombo_push.streamr.dht import Dht
from pombo_push.streamr.ids import StreamPart, fresh_node_id
from pombo_push.streamr.link import Link
from pombo_push.streamr.links import Links
from pombo_push.streamr.router import Router
from pombo_push.streamr.rpc import Rpc

ENOUGH_LINKS = 32
_STREAM_MESSAGE = schema.type_url(schema.StreamMessage)

Attend = Callable[[Link], Coroutine[Any, Any, None]]


class Node:
    def __init__(
        self, config: PeerConfig, address: Address | None, on_drop: Callable[[str], None], *, member: bool
    ) -> None:
        self.config = config
        self.part = StreamPart(config.stream_id)
        self.entry_points = [Contact.new(entry.node_id, entry.address) for entry in config.other_entry_points]
        self.is_entry_point = not self.entry_points or len(self.entry_points) < len(config.entry_points)
        self.problem = "connecting to the entry points"
        self.on_stream_message: Callable[[bytes, bytes], None] = lambda wire, source: None
        self.tasks = Tasks()
        node_id = config.node_id or fresh_node_id(self.part, config.entry_points, member=member)
        self.me = Contact.new(node_id, address)
        self.rpc = Rpc(self.me, self.tasks)
        self.links = Links(self.rpc, self.on_frame, visitor=not member and address is None)
        self.router = Router(self.rpc, self.links, self.entry_points)
        self.connector = Connector(config, self.rpc, self.links, self.router, self.tasks)
        self.dht = Dht(self.rpc, self.links, self.router, self.connector, self.part.key)
        self._on_drop = on_drop
        self._delivery_service = self.part.delivery_service
        self._hurry = asyncio.Event()

    def on_frame(self, link: Link, data: bytes) -> None:
        """Every frame comes through here. Stream messages take the short way."""
        try:
            frame = schema.Frame.FromString(data)
            body = frame.rpc.body
            if body.type_url == _STREAM_MESSAGE and frame.service == self._delivery_service:
                self.on_stream_message(body.value, link.contact.id)
            elif len(data) <= schema.MAX_CONTROL_BYTES:
                self.rpc.handle(frame, link, link)
            else:
                self._on_drop("too_large")
        except DecodeError:
            self._on_drop("malformed")

    def start(self, attend: Attend) -> None:
        """Stay connected to every entry point, running `attend` for as long as each link lasts."""
        self.tasks.spawn(self.links.keep_alive(self.config.timers.keep_alive))
        for entry in self.entry_points:
            self.tasks.spawn(self._stay_connected(entry, attend))

    def hurry(self) -> None:
        """Someone is waiting: cut short any pause before the next dial."""
        self._hurry.set()
        self._hurry.clear()

    async def _stay_connected(self, entry: Contact, attend: Attend) -> None:
        timers, loop = self.config.timers, asyncio.get_running_loop()
        pause = timers.first_retry
        while True:
            try:
                link = await self.connector.connect(entry)
            except Unavailable as error:
                self.problem = f"no entry point can be joined: {error}"
            else:
                since = loop.time()
                await self._attend(link, attend)
                if loop.time() - since > timers.last_retry:
                    pause = timers.first_retry
            await wait_for_event(self._hurry, pause * random.uniform(0.75, 1))
            pause = min(2 * pause, timers.last_retry)

    async def _attend(self, link: Link, attend: Attend) -> None:
        self.links.lock(link, "entry point")
        attending = self.tasks.spawn(attend(link))
        await link.closed.wait()
        attending.cancel()
        self.problem = "the connection to the entry point was lost"
        self.router.joined = False

    async def join(self) -> None:
        """Become known around our own id, then get to know a random part of the network."""
        await self.dht.walk(self.me.id)
        self.router.joined = any(self.links)
        if len(self.links) < ENOUGH_LINKS:
            await self.dht.walk(os.urandom(NODE_ID_BYTES))

    async def close(self) -> None:
        await self.tasks.stop()
        self.dht.leave()
        try:
            await self.links.close()
        finally:
            self.rpc.fail_calls()
            await self.connector.close()
