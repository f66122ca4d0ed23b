"""Layer 0: knowing the nodes around us, and keeping our share of the network's records."""

import asyncio
import time
from collections.abc import Coroutine, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from pombo_push.streamr import schema
from pombo_push.streamr.connector import Connector
from pombo_push.streamr.contact import BATCH, Contact, checked_id, closest, decode_all
from pombo_push.streamr.contacts import serve_contacts
from pombo_push.streamr.link import Link
from pombo_push.streamr.links import Links
from pombo_push.streamr.records import MAX_DATA_BYTES, Record, Records, merge
from pombo_push.streamr.router import Router
from pombo_push.streamr.rpc import Caller, Rpc, new_id
from pombo_push.streamr.schema import LAYER_0, Message, Operation
from pombo_push.streamr.search import Searcher

WALK_WIDTH = 8
MAX_WALK_QUERIES = 40
WALK_PATIENCE_SECONDS = 1.0  # A dead contact takes 10 s to fail; the walk goes on meanwhile.
MAX_HANDED_OVER = 128  # In one go. Creators renew the rest within a minute.
STORE_SECONDS = 1.0
FETCH_SECONDS = 12.0  # An official node may search for 10 s.


class Dht:
    def __init__(
        self, rpc: Rpc, links: Links, router: Router, connector: Connector, stream_key: bytes
    ) -> None:
        self.own: Record | None = None  # Kept apart, so that no stranger can replace, delete or evict it.
        self.records = Records(stream_key)
        self.searcher = Searcher(rpc, links, router, self.entries, self._delete)
        self._rpc = rpc
        self._links = links
        self._connector = connector
        self._stream_key = stream_key
        serve_contacts(rpc, LAYER_0, self.contacts, met=self._met, left=self._left, routed=False)
        rpc.serve(LAYER_0, schema.STORE, self._on_store)
        rpc.serve(LAYER_0, schema.REPLICATE, self._on_replicate)
        rpc.serve(LAYER_0, schema.FETCH_FOR_ME, self._on_fetch_for_me)
        rpc.serve(LAYER_0, schema.STORE_FOR_ME, self._on_store_for_me)

    def contacts(self) -> list[Contact]:
        """Only nodes that we are connected to: recommending a dead one costs a newcomer seconds."""
        return [link.contact for link in self._links if link.is_contact and not link.private]

    def _met(self, caller: Caller) -> None:
        self._add_contact(caller.link)

    def _left(self, caller: Caller) -> None:
        caller.link.is_contact = False

    def _add_contact(self, link: Link) -> None:
        link.is_contact = not link.private
        if link.is_contact and not link.has_our_records:
            link.has_our_records = True
            for record in islice(self._records_due(link.contact), MAX_HANDED_OVER):
                self._replicate(link, record)

    def _records_due(self, newcomer: Contact) -> Iterator[Record]:
        """A node that is now among a key's keepers gets its records from the nearest of the others."""
        me, new = int.from_bytes(self._rpc.me.id), int.from_bytes(newcomer.id)
        others = [int.from_bytes(contact.id) for contact in self.contacts() if contact is not newcomer]
        for key in dict.fromkeys([self._stream_key, *self.records.keys()]):
            point = int.from_bytes(key)
            nearest = sorted([point ^ number for number in (me, *others)])[:BATCH]
            if len(nearest) < BATCH or point ^ new < nearest[-1]:
                ours_to_give = nearest[0] == point ^ me
                yield from (r for r in self.held(key) if r is self.own or (ours_to_give and not r.deleted))

    async def walk(self, target: bytes) -> None:
        """Connect to the nodes nearest to an id, asking each for nearer ones."""
        known = {contact.id: contact for contact in self._links.routable()}
        asked = {self._rpc.me.id}

        async def ask(contact: Contact) -> None:
            link = await self._connector.try_connect(contact)
            request = schema.CLOSEST.request(target=target, id=new_id())
            if link and (reply := await self._rpc.call(link, LAYER_0, schema.CLOSEST, request)):
                self._add_contact(link)
                known.update({c.id: c for c in decode_all(reply.peers[:BATCH]) if c.id not in asked})
            else:
                del known[contact.id]

        async with asyncio.TaskGroup() as group:
            asking: set[asyncio.Task[None]] = set()
            while len(asked) <= MAX_WALK_QUERIES:
                fresh = [c for c in closest(known.values(), target, WALK_WIDTH) if c.id not in asked]
                asked.update(contact.id for contact in fresh)
                asking |= {group.create_task(ask(contact)) for contact in fresh}
                if not asking:
                    break
                _, asking = await asyncio.wait(asking, timeout=WALK_PATIENCE_SECONDS)

    def held(self, key: bytes) -> list[Record]:
        own = [self.own] if self.own and key == self.own.key else []
        return own + self.records.get(key)

    def _keepers(self, key: bytes) -> list[Contact]:
        return closest([self._rpc.me, *self.contacts()], key)

    def entries(self, key: bytes) -> list[Message]:
        """Stale tells a searcher that nearer nodes may know better."""
        records = self.held(key)
        stale = bool(records) and self._rpc.me not in self._keepers(key)
        return [record.entry(stale=stale and record is not self.own) for record in records]

    def _keep(self, record: Record) -> bool:
        if record.creator == self._rpc.me.id:
            return False
        # One entry that is no descriptor makes an official node discard the whole list.
        if record.key == self._stream_key and record.listed_contact() is None:
            return False
        return self.records.put(record)

    def _delete(self, key: bytes, creator: bytes) -> None:
        self.records.mark(key, creator, deleted=True)

    def _on_store(self, _: Caller, request: Message) -> Message:
        self._keep(Record.decode(request))
        return schema.STORE.response()

    def _on_replicate(self, caller: Caller, request: Message) -> None:
        """The nearest keeper tells the others; any other keeper tells the nearest."""
        record = Record.decode(request.entry, deleted=request.entry.deleted)
        if self._keep(record):
            keepers = self._keepers(record.key)
            for keeper in keepers if keepers[0] is self._rpc.me else keepers[:1]:
                if (link := self._links.get(keeper.id)) and link is not caller.link:
                    self._replicate(link, record)

    def _replicate(self, link: Link, record: Record) -> None:
        self._rpc.notify(link, LAYER_0, schema.REPLICATE, entry=record.entry())

    def _on_fetch_for_me(self, caller: Caller, request: Message) -> Message | Coroutine[Any, Any, Message]:
        key = checked_id(request.key)
        if self.own and key == self.own.key:  # We are in that stream, which is all that a newcomer needs.
            return schema.FETCH_FOR_ME.response(entries=self.entries(key))
        return self._fetch_for(caller.contact, key)

    async def _fetch_for(self, asker: Contact, key: bytes) -> Message:
        findings = await self.searcher.search(key, Operation.FETCH, avoid=asker.id)
        return schema.FETCH_FOR_ME.response(entries=[record.entry() for record in findings.records.values()])

    def _on_store_for_me(self, caller: Caller, request: Message) -> Coroutine[Any, Any, Message] | None:
        async def store(record: Record) -> Message:
            return schema.STORE_FOR_ME.response(storers=[keeper.wire for keeper in await self.store(record)])

        if len(request.data) > MAX_DATA_BYTES:
            return None
        return store(Record(checked_id(request.key), caller.contact.id, request.data, time.time_ns()))

    async def store(self, record: Record) -> list[Contact]:
        """Give a record to the nodes nearest to its key. Returns those that took it promptly."""
        stored = []

        async def store_on(keeper: Contact) -> None:
            if keeper.id == self._rpc.me.id:
                self._keep(record)
            elif not (link := await self._connector.try_connect(keeper)) or not await self.store_at(
                link, record
            ):
                return
            stored.append(keeper)

        findings = await self.searcher.search(record.key, Operation.FIND)
        with suppress(TimeoutError):
            async with asyncio.timeout(None if record is self.own else STORE_SECONDS):
                await asyncio.gather(*map(store_on, findings.nearest[:BATCH]))
        return stored

    async def store_at(self, link: Link, record: Record) -> bool:
        return (
            await self._rpc.call(link, LAYER_0, schema.STORE, record.encode(schema.STORE.request)) is not None
        )

    async def fetch_through(self, link: Link, key: bytes) -> list[Record] | None:
        """Have another node search for us, as newcomers have their entry point do."""
        request = schema.FETCH_FOR_ME.request(key=key)
        reply = await self._rpc.call(link, LAYER_0, schema.FETCH_FOR_ME, request, FETCH_SECONDS)
        if reply is None:
            return None
        found: dict[bytes, Record] = {}
        merge(found, sorted(reply.entries, key=lambda entry: entry.creator != self._rpc.me.id))
        return list(found.values())

    def withdraw(self) -> None:
        """Take back our record from every node that may have it."""
        if self.own:
            withdrawn = replace(self.own, created_ns=time.time_ns(), deleted=True)
            nearest = closest(self._links.routable(), withdrawn.key, 2 * BATCH)
            for link in self._links:
                if link.contact in nearest or link.our_locks:
                    self._replicate(link, withdrawn)
            self.searcher.send(withdrawn.key, Operation.DELETE, new_id())

    def leave(self) -> None:
        """Hand others' records to the next nearest node, and say goodbye."""
        self.own = None
        others = self._links.routable()
        keys = self.records.keys()
        for record in islice((record for key in keys for record in self.records.get(key)), MAX_HANDED_OVER):
            for heir in closest(others, record.key, 1):
                if link := self._links.get(heir.id):
                    self._replicate(link, record)
        for link in self._links:
            if link.is_contact:
                self._rpc.notify(link, LAYER_0, schema.LEAVE)
