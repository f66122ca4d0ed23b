"""Layer 1: who else is in the stream. Always routed, so it needs no connections of its own."""

import asyncio
from collections.abc import Callable, Iterable
from time import monotonic

from pombo_push.streamr import schema
from pombo_push.streamr.bounded import put_newest
from pombo_push.streamr.contact import BATCH, Contact, closest, decode_all
from pombo_push.streamr.contacts import serve_contacts
from pombo_push.streamr.ids import StreamPart
from pombo_push.streamr.router import Router
from pombo_push.streamr.rpc import Caller, Rpc, new_id

MAX_MEMBERS = 128
MAX_ASKED = 8
FRESH_SECONDS = 45.0  # Most publishers stay for seconds, and a dead contact delays whoever is told of it.


class Discovery:
    def __init__(
        self, part: StreamPart, rpc: Rpc, router: Router, on_member: Callable[[Contact, bool], None]
    ) -> None:
        """`on_member` is told of every sign of life, and whether it is a newcomer's first call."""
        self._service = part.discovery_service
        self._rpc = rpc
        self._router = router
        self._on_member = on_member
        self._heard: dict[bytes, tuple[Contact, float]] = {}
        serve_contacts(
            rpc,
            self._service,
            self.members,
            met=self._on_call,
            left=lambda caller: self.forget(caller.contact.id),
            routed=True,
        )

    def members(self) -> list[Contact]:
        since = monotonic() - FRESH_SECONDS
        return [contact for contact, heard in self._heard.values() if heard > since]

    def remember(self, contact: Contact) -> None:
        put_newest(self._heard, contact.id, (contact, monotonic()), MAX_MEMBERS)

    def forget(self, node_id: bytes) -> None:
        self._heard.pop(node_id, None)

    def _on_call(self, caller: Caller) -> None:
        is_newcomer = caller.contact.id not in self._heard
        self.remember(caller.contact)
        self._on_member(caller.contact, is_newcomer)

    async def explore(self, listed: Iterable[Contact]) -> None:
        """Make ourselves known to the listed members, and to the nearest of those that they know."""
        me = self._rpc.me
        asked = {me.id}

        async def ask(contact: Contact) -> list[Contact]:
            request = schema.CLOSEST.request(target=me.id, id=new_id())
            reply = await self._rpc.call(self._router.to(contact), self._service, schema.CLOSEST, request)
            if reply is None:
                self.forget(contact.id)
                return []
            self.remember(contact)
            self._on_member(contact, False)
            return decode_all(reply.peers[:BATCH])

        known = [*listed, *self.members()]
        for _ in range(2):
            fresh = closest({c.id: c for c in known if c.id not in asked}.values(), me.id, MAX_ASKED)
            asked.update(contact.id for contact in fresh)
            known = [contact for found in await asyncio.gather(*map(ask, fresh)) for contact in found]

    def leave(self) -> None:
        for contact in self.members():
            self._rpc.notify(self._router.to(contact), self._service, schema.LEAVE)
