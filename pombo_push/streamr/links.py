"""All of a peer's connections: how many, which to keep, and whether they still carry anything."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator

from pombo_push.streamr import schema
from pombo_push.streamr.bounded import Tasks
from pombo_push.streamr.contact import Contact
from pombo_push.streamr.ids import distance
from pombo_push.streamr.link import FLUSH_SECONDS, Backlog, Channel, Link
from pombo_push.streamr.rpc import Caller, Reply, Rpc
from pombo_push.streamr.schema import CONNECTION_MANAGER, Message

MAX_LINKS = 200
MAX_WEBRTC_LINKS = 100  # Each holds a socket for every local address.
MAX_BACKLOG_BYTES = 48 * 1024 * 1024
MAX_LOCKS_PER_LINK = 16
BUCKET_SIZE = 8
PING_AFTER_ROUNDS = 2
CLOSE_AFTER_ROUNDS = 5


class Links:
    def __init__(self, rpc: Rpc, on_frame: Callable[[Link, bytes], None], *, visitor: bool) -> None:
        self.visitor = visitor
        self.on_close: list[Callable[[Link], object]] = [rpc.fail_calls]
        self.backlog = Backlog(MAX_BACKLOG_BYTES, self._drop_slowest)
        self._rpc = rpc
        self._on_frame = on_frame
        self._links: dict[bytes, Link] = {}
        self._running = Tasks()
        self._stopped = False
        rpc.serve(CONNECTION_MANAGER, schema.LOCK, self._on_lock)
        rpc.serve(CONNECTION_MANAGER, schema.UNLOCK, self._on_unlock)
        rpc.serve(CONNECTION_MANAGER, schema.SET_PRIVATE, self._on_set_private)
        rpc.serve(CONNECTION_MANAGER, schema.DISCONNECT, lambda caller, _: caller.link.close())

    def __len__(self) -> int:
        return len(self._links)

    def __iter__(self) -> Iterator[Link]:
        return iter([link for link in self._links.values() if not link.closed.is_set()])

    def get(self, node_id: bytes) -> Link | None:
        link = self._links.get(node_id)
        return link if link and not link.closed.is_set() else None

    def routable(self) -> list[Contact]:
        return [link.contact for link in self if not link.private]

    def add(self, contact: Contact, channel: Channel, *, private: bool) -> Link:
        """Take over a channel, in place of any earlier one to that node."""
        if earlier := self._links.get(contact.id):
            self._drop(earlier)
        self._make_room(channel.kind)
        link = self._links[contact.id] = Link(contact, channel, self.backlog, private=private)
        self._running.spawn(link.run(self._on_frame, self._drop))
        if self._stopped:
            link.close()
        return link

    def _drop(self, link: Link) -> None:
        link.close()
        if self._links.get(link.contact.id) is link:
            del self._links[link.contact.id]
            for listener in self.on_close:
                listener(link)

    def _make_room(self, kind: str) -> None:
        """A newcomer always gets in: were it refused, holding connections open would shut out publishers."""
        rivals = list(self._links.values())
        if len(rivals) < MAX_LINKS:
            rivals = [link for link in rivals if link.kind == kind == "webrtc"]
            if len(rivals) < MAX_WEBRTC_LINKS:
                return
        needed = self._in_buckets()
        least = min(rivals, key=lambda link: (bool(link.our_locks), link in needed, bool(link.their_locks)))
        self._rpc.notify(least, CONNECTION_MANAGER, schema.DISCONNECT)
        self._drop(least)

    def _in_buckets(self) -> set[Link]:
        """Kademlia's table: the oldest few contacts at each order of distance."""
        sizes: Counter[int] = Counter()
        kept = set()
        for link in self:
            bucket = distance(link.contact.id, self._rpc.me.id).bit_length()
            if link.is_contact and sizes[bucket] < BUCKET_SIZE:
                sizes[bucket] += 1
                kept.add(link)
        return kept

    def _drop_slowest(self) -> None:
        if self._links:
            max(self._links.values(), key=lambda link: link.queued).abandon()

    def lock(self, link: Link, name: str) -> None:
        """Keep a link, and ask the other side to keep it too."""
        if name not in link.our_locks:
            link.our_locks.add(name)
            self._rpc.call(link, CONNECTION_MANAGER, schema.LOCK, schema.LOCK.request(name=name))

    def unlock(self, link: Link, name: str) -> None:
        link.our_locks.discard(name)
        self._rpc.notify(link, CONNECTION_MANAGER, schema.UNLOCK, name=name)

    def _on_lock(self, caller: Caller, request: Message) -> Message:
        accepted = len(caller.link.their_locks) < MAX_LOCKS_PER_LINK
        if accepted:
            caller.link.their_locks.add(hash(request.name))
        return schema.LOCK.response(accepted=accepted)

    def _on_unlock(self, caller: Caller, request: Message) -> None:
        caller.link.their_locks.discard(hash(request.name))

    def _on_set_private(self, caller: Caller, request: Message) -> None:
        caller.link.private = request.private

    def ping(self, link: Link, timeout: float) -> Reply:
        if self.visitor:  # A real ping would make the other side recommend us to others.
            return self._rpc.call(link, CONNECTION_MANAGER, schema.LOCK, schema.LOCK.request(), timeout)
        return self._rpc.call(link, schema.LAYER_0, schema.PING, schema.PING.request(), timeout)

    async def keep_alive(self, interval: float) -> None:
        """Counts rounds, not seconds, so that a pause of our own does not make every link look dead."""
        while True:
            await asyncio.sleep(interval)
            for link in self:
                link.quiet += 1
                if link.quiet >= CLOSE_AFTER_ROUNDS:
                    link.abandon()
                elif link.quiet == PING_AFTER_ROUNDS:
                    self.ping(link, interval)

    async def close(self) -> None:
        self._stopped = True
        for link in self:
            self._rpc.notify(link, CONNECTION_MANAGER, schema.DISCONNECT, leaving=True)
            link.close()
        try:
            await self._running.join(3 * FLUSH_SECONDS)
        finally:
            await self._running.stop()
