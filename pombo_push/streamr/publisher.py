"""Publishing without joining the stream.

Members take messages from anyone, so a publisher only has to find one and hand its message over. It is
never listed and is nobody's neighbour: it leaves no record behind, and no message depends on it.
"""

import asyncio
from collections.abc import Iterable

from pombo_push.streamr.bounded import wait_for_event
from pombo_push.streamr.contact import Contact, closest
from pombo_push.streamr.delivery import Delivery
from pombo_push.streamr.link import Link
from pombo_push.streamr.node import Node
from pombo_push.streamr.records import Record, listed
from pombo_push.streamr.schema import Operation

MAX_TRIED = 8
HEAD_START_SECONDS = 0.02  # For an entry point that is a member. An official one that is not stays silent.
MAX_PAUSE_SECONDS = 1.0
WEBSOCKET_SECONDS = 1.0  # For members with a websocket, before we load WebRTC for the others.


class Publisher:
    def __init__(self, node: Node, delivery: Delivery) -> None:
        self._node = node
        self._delivery = delivery
        self._trying: dict[bytes, asyncio.Task[None]] = {}
        node.links.on_close.append(delivery.remove)

    def start(self) -> None:
        self._node.start(self._attend)
        if not self._node.entry_points:
            self._node.tasks.spawn(self._attend(None))

    @property
    def ready(self) -> bool:
        return not self._node.entry_points or bool(self._delivery.neighbours)

    async def publish(self, wire: bytes) -> None:
        await self._delivery.hand_over(wire)

    async def _attend(self, entry: Link | None) -> None:
        node, timers = self._node, self._node.config.timers
        pause = timers.first_retry
        while True:
            if self._delivery.neighbours:
                pause = timers.first_retry
                await self._delivery.is_alone.wait()
            node.problem = "no node that subscribes to the stream was found"
            if entry:
                await asyncio.wait([self._try(entry.contact)], timeout=HEAD_START_SECONDS)
            if not self._delivery.neighbours:
                await self._search(entry)
                await wait_for_event(self._delivery.has_neighbour, pause)
                pause = min(2 * pause, MAX_PAUSE_SECONDS)

    async def _search(self, entry: Link | None) -> None:
        """Our own search hears from the first hop at once; the entry point's hears from all of them."""
        dht, key = self._node.dht, self._node.part.key

        async def through_entry_point() -> None:
            if entry:
                self._consider(await dht.fetch_through(entry, key) or [])

        self._consider(dht.held(key))
        own = dht.searcher.search(key, Operation.FETCH, progress=lambda f: self._consider(f.records.values()))
        await asyncio.gather(own, through_entry_point())

    def _consider(self, records: Iterable[Record]) -> None:
        """Relays sit beside the key, so the nearest come first."""
        members = closest(listed(records), self._node.part.key, MAX_TRIED)
        needs_webrtc = self._node.connector.needs_webrtc
        delay = 0 if all(map(needs_webrtc, members)) else WEBSOCKET_SECONDS
        for contact in members:
            if len(self._trying) < 2 * MAX_TRIED:
                self._try(contact, delay if needs_webrtc(contact) else 0)

    def _try(self, contact: Contact, delay: float = 0) -> asyncio.Task[None]:
        if contact.id not in self._trying:
            self._trying[contact.id] = self._node.tasks.spawn(self._approach(contact, delay))
            self._trying[contact.id].add_done_callback(lambda _: self._trying.pop(contact.id))
        return self._trying[contact.id]

    async def _approach(self, contact: Contact, delay: float) -> None:
        if await wait_for_event(self._delivery.has_neighbour, delay):
            return
        link = await self._node.connector.try_connect(contact)
        reply = link and await self._delivery.ask(link)
        # A browser with no neighbour is another publisher, and would take our message with it when it goes.
        if link and reply and (reply.neighbours or not link.contact.browser):
            self._delivery.add(link)

    def leave(self) -> None:
        """There is nothing to take back."""
