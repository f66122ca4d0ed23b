"""The links over which stream messages leave, and sending them there."""

import asyncio
from collections import deque
from collections.abc import Iterable
from time import monotonic

from pombo_push.streamr import schema
from pombo_push.streamr.ids import StreamPart
from pombo_push.streamr.link import MAX_QUEUED_BYTES, Link
from pombo_push.streamr.links import Links
from pombo_push.streamr.rpc import Reply, Rpc, headers, new_id

# As official nodes do, hold a message that fewer than two neighbours have had for the next to come.
ENOUGH_RECEIVERS = 2
MAX_HELD = 150
MAX_HELD_BYTES = 16 * 1024
HELD_SECONDS = 10.0
RESEND_SECONDS = 0.1
UPDATE_SECONDS = 15.0  # Under a flood the reply waits behind seconds' worth of messages.


class Delivery:
    def __init__(self, part: StreamPart, rpc: Rpc, links: Links) -> None:
        self.part = part
        self.neighbours: dict[bytes, Link] = {}  # Oldest first.
        self.has_neighbour = asyncio.Event()
        self.is_alone = asyncio.Event()
        self.is_alone.set()
        self._rpc = rpc
        self._links = links
        self._held: deque[tuple[float, bytes, bytes, list[bytes]]] = deque(maxlen=MAX_HELD)
        rpc_part = schema.Rpc(
            headers=headers(schema.DELIVER), body=schema.pack(schema.StreamMessage()), id="0"
        )
        self._template = schema.Frame(service=part.delivery_service, rpc=rpc_part).SerializeToString()
        self._id_prefix, self._sent = new_id()[:20], 0

    def add(self, link: Link) -> None:
        node_id = link.contact.id
        if link.closed.is_set() or self.neighbours.get(node_id) is link:
            return
        self.neighbours[node_id] = link
        self.has_neighbour.set()
        self.is_alone.clear()
        self._links.lock(link, self.part.id)
        since = monotonic() - HELD_SECONDS
        for received, wire, source, receivers in self._held:
            if received > since and len(receivers) < ENOUGH_RECEIVERS and node_id not in (source, *receivers):
                receivers.append(node_id)
                link.send(self._frame(wire), MAX_QUEUED_BYTES)

    def remove(self, link: Link) -> bool:
        """False if it was no neighbour."""
        if self.neighbours.get(link.contact.id) is not link:
            return False
        del self.neighbours[link.contact.id]
        self._links.unlock(link, self.part.id)
        if not self.neighbours:
            self.has_neighbour.clear()
            self.is_alone.set()
        return True

    def pass_on(self, wire: bytes, source: bytes) -> None:
        frame, receivers = b"", []
        for node_id, link in self.neighbours.items():
            if node_id != source:
                frame = frame or self._frame(wire)
                if link.send(frame, MAX_QUEUED_BYTES):
                    receivers.append(node_id)
        if len(receivers) < ENOUGH_RECEIVERS and len(wire) <= MAX_HELD_BYTES:
            self._held.append((monotonic(), wire, source, receivers))

    def _frame(self, wire: bytes) -> bytes:
        """One frame serves every neighbour: on a direct link nobody reads its source or target."""
        self._sent += 1
        frame = schema.Frame.FromString(self._template)
        frame.id, frame.rpc.body.value = f"{self._id_prefix}{self._sent:x}", wire
        encoded: bytes = frame.SerializeToString()
        return encoded

    def ask(self, link: Link, neighbours: Iterable[bytes] = ()) -> Reply:
        """Every member answers this, neighbour or not, and only after whatever we sent before it."""
        update = schema.UPDATE.request(part=self.part.id, neighbours=neighbours)
        return self._rpc.call(link, self.part.delivery_service, schema.UPDATE, update, UPDATE_SECONDS)

    def _confirm(self, link: Link) -> Reply:
        reply = self.ask(link)
        reply.add_done_callback(lambda _: reply.result() is None and self.remove(link))
        return reply

    async def hand_over(self, wire: bytes) -> None:
        """Return once a neighbour has read the message. The caller sets the deadline."""
        while True:
            await self.has_neighbour.wait()
            frame = self._frame(wire)
            replies = [self._confirm(link) for link in list(self.neighbours.values()) if link.send(frame)]
            for reply in asyncio.as_completed(replies):
                if await reply is not None:
                    return
            await asyncio.sleep(RESEND_SECONDS)
