"""A member's neighbours in the stream: finding enough of them, and taking everyone who asks."""

import asyncio
from collections.abc import Coroutine, Iterable
from itertools import islice
from typing import Any

from pombo_push.streamr.bounded import put_newest
from pombo_push.streamr.contact import Contact, decode_all
from pombo_push.streamr.delivery import Delivery
from pombo_push.streamr.discovery import Discovery
from pombo_push.streamr.ids import is_beside
from pombo_push.streamr.link import Link
from pombo_push.streamr.node import Node
from pombo_push.streamr.rpc import Caller, new_id
from pombo_push.streamr.schema import BEFRIEND, INTERLEAVE, LEAVE_STREAM, UPDATE, Message

TARGET = 4  # As official nodes. They shed a neighbour that reports more, so we report no more than this.
MAX_SOUGHT = 16  # Beyond this many neighbours we only accept, and no longer ask.
MAX_NEIGHBOURS = 32
ANCHORS = 8  # The oldest neighbours hold the mesh together, and never make way for a newcomer.
MAX_CANDIDATES = 64
MAX_SEEKING = 16
ROUND_SECONDS = 1.0  # A dead candidate takes 10 s to fail; the next are tried meanwhile.


class Neighbours:
    def __init__(self, node: Node, delivery: Delivery) -> None:
        self.discovery = Discovery(node.part, node.rpc, node.router, self._on_member)
        self._node = node
        self._delivery = delivery
        self._links = delivery.neighbours
        self._service = node.part.delivery_service
        self._candidates: dict[bytes, Contact] = {}
        self._seeking: set[bytes] = set()
        self._changed = asyncio.Event()
        node.links.on_close.append(self._on_close)
        node.rpc.serve(self._service, BEFRIEND, self._on_befriend)
        node.rpc.serve(self._service, INTERLEAVE, self._on_interleave)
        node.rpc.serve(self._service, UPDATE, self._on_update)
        node.rpc.serve(self._service, LEAVE_STREAM, lambda caller, _: self._on_gone(caller.link))

    def consider(self, contacts: Iterable[Contact]) -> None:
        for contact in contacts:
            if self._is_stranger(contact):
                put_newest(self._candidates, contact.id, contact, MAX_CANDIDATES)
                self._changed.set()

    def _on_member(self, contact: Contact, is_newcomer: bool) -> None:
        """A newcomer is most likely a publisher. A link of our own to it leaves least to chance."""
        has_room = len(self._links) < MAX_SOUGHT and len(self._seeking) < MAX_SEEKING // 2
        if is_newcomer and has_room and self._is_stranger(contact):
            self._seek(contact)
        else:
            self.consider([contact])

    def _is_stranger(self, contact: Contact) -> bool:
        return (
            contact.id != self._node.me.id
            and contact.id not in self._links
            and contact.id not in self._seeking
        )

    def _is_lasting(self, contact: Contact) -> bool:
        """Another relay, or an entry point. Short-lived publishers must not be all that joins two relays."""
        node = self._node
        return is_beside(contact.id, node.part.key) or any(contact.id == e.id for e in node.entry_points)

    async def seek(self) -> None:
        while True:
            await self._changed.wait()
            self._changed.clear()
            waiting = [
                contact for contact in reversed(self._candidates.values()) if self._is_stranger(contact)
            ]
            chosen = [
                contact for contact in waiting if self._is_lasting(contact) and len(self._links) < MAX_SOUGHT
            ]
            others = sorted((c for c in waiting if c not in chosen), key=self._node.connector.needs_webrtc)
            chosen += others[: max(TARGET - len(self._links) - len(chosen), 0)]
            attempts = [self._seek(contact) for contact in chosen[: MAX_SEEKING - len(self._seeking)]]
            if attempts:
                await asyncio.wait(attempts, timeout=ROUND_SECONDS)
                self._changed.set()

    def _seek(self, contact: Contact) -> asyncio.Task[bool]:
        def finished(_: object) -> None:
            self._seeking.discard(contact.id)
            self._changed.set()

        self._candidates.pop(contact.id, None)
        self._seeking.add(contact.id)
        attempt = self._node.tasks.spawn(self._befriend(contact))
        attempt.add_done_callback(finished)
        return attempt

    async def _befriend(self, contact: Contact, in_place_of: bytes = b"") -> bool:
        link = await self._node.connector.try_connect(contact)
        request = BEFRIEND.request(
            part=self._node.part.id, id=new_id(), neighbour_ids=self._links.keys(), in_place_of=in_place_of
        )
        reply = link and await self._node.rpc.call(link, self._service, BEFRIEND, request)
        if not link or not reply or not reply.accepted:
            return False
        self._add(link)
        # A full node takes us in place of one of its neighbours, and we close the gap that this leaves.
        if not in_place_of:
            for other in decode_all([reply.also]):
                await self._befriend(other, contact.id)
        return True

    def _add(self, link: Link) -> Link | None:
        """Returns the neighbour that had to make way, if any."""
        self._delivery.add(link)
        self.discovery.remember(link.contact)
        self._node.dht.records.mark(self._node.part.key, link.contact.id, deleted=False)
        if len(self._links) <= MAX_NEIGHBOURS:
            return None
        displaced = min(list(self._links.values())[ANCHORS:-1], key=lambda old: self._is_lasting(old.contact))
        self._delivery.remove(displaced)
        return displaced

    def _remove(self, link: Link) -> bool:
        if removed := self._delivery.remove(link):
            self._changed.set()
        return removed

    def _on_close(self, link: Link) -> None:
        """Another relay that gave no notice may well be there still, and is missing messages."""
        was_neighbour = self._links.get(link.contact.id) is link
        self._on_gone(link)
        if was_neighbour and self._is_lasting(link.contact):
            self.consider([link.contact])

    def _on_gone(self, link: Link) -> None:
        """A newcomer tries only four of the listed members, so the dead must not crowd us out of the list."""
        self.discovery.forget(link.contact.id)
        self._candidates.pop(link.contact.id, None)
        if self._remove(link):
            self._node.dht.records.mark(self._node.part.key, link.contact.id, deleted=True)
            self.consider(self.discovery.members())

    def _on_befriend(self, caller: Caller, request: Message) -> Message:
        """Never refused: a publisher has only seconds, and we are whom it wants to reach."""
        reply = BEFRIEND.response(id=request.id, accepted=True)
        displaced = self._add(caller.link)
        if displaced and not request.in_place_of:
            reply.also = displaced.contact.wire
            self._node.rpc.call(
                displaced, self._service, INTERLEAVE, INTERLEAVE.request(newcomer=caller.contact.wire)
            )
        return reply

    def _on_interleave(self, caller: Caller, request: Message) -> Message | Coroutine[Any, Any, Message]:
        async def swap(newcomer: Contact) -> Message:
            if accepted := await self._befriend(newcomer, caller.contact.id):
                self._remove(caller.link)
            return INTERLEAVE.response(accepted=accepted)

        # The newcomer may be gone in seconds, so with few neighbours we keep the one that we have.
        if caller.contact.id not in self._links or len(self._links) < TARGET - 1:
            return INTERLEAVE.response(accepted=False)
        return swap(Contact.decode(request.newcomer))

    def _reported(self) -> list[bytes]:
        return [link.contact.wire for link in islice(self._links.values(), TARGET)]

    def _on_update(self, caller: Caller, update: Message) -> Message:
        is_neighbour = caller.contact.id in self._links or caller.contact.id in self._seeking
        if is_neighbour:
            self.consider(decode_all(update.neighbours))
        return UPDATE.response(
            part=self._node.part.id, remove_me=not is_neighbour, neighbours=self._reported()
        )

    async def keep_in_touch(self, interval: float) -> None:
        while True:
            await asyncio.sleep(interval)
            for link in self._links.values():
                self._node.tasks.spawn(self._update(link))

    async def _update(self, link: Link) -> None:
        reply = await self._delivery.ask(link, self._reported())
        if reply is None or reply.remove_me:
            self._remove(link)
        else:
            self.discovery.remember(link.contact)
        if reply is not None:
            self.consider(decode_all(reply.neighbours))

    def leave(self) -> None:
        for link in list(self._links.values()):
            self._node.rpc.notify(link, self._service, LEAVE_STREAM, part=self._node.part.id, was_listed=True)
        self.discovery.leave()
