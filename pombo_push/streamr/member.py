"""Being in the stream: staying listed, checking that newcomers find us, and receiving every message."""

import asyncio
import random
from collections.abc import Callable, Coroutine
from typing import Any

from pombo_push.streamr.bounded import wait_for_event
from pombo_push.streamr.delivery import Delivery
from pombo_push.streamr.link import Link
from pombo_push.streamr.messages import Verifier
from pombo_push.streamr.neighbours import Neighbours
from pombo_push.streamr.node import Node
from pombo_push.streamr.records import Record, listed
from pombo_push.streamr.schema import Operation

LINKING_SECONDS = 0.5
MISSES_TOLERATED = 1  # One slow search does not make the relay unready.


class Member:
    def __init__(self, node: Node, delivery: Delivery, verifier: Verifier) -> None:
        self._node = node
        self._delivery = delivery
        self._verifier = verifier
        self._neighbours = Neighbours(node, delivery)
        self._findable_through: set[Link] = set()
        self._due: list[asyncio.Event] = []
        node.on_stream_message = self.receive

    def start(self) -> None:
        node, timers = self._node, self._node.config.timers
        self._renew_record()
        node.start(self._attend)
        node.tasks.spawn(self._neighbours.seek())
        node.tasks.spawn(self._neighbours.keep_in_touch(timers.neighbour_update))
        # Side by side: a dead node can hold up any one.
        for job in (node.join, self._list, self._explore, self._test_door):
            node.tasks.spawn(self._repeat(job))
        if node.me.address is None:  # The first browser should not have to wait for the import.
            node.tasks.spawn(node.connector.signalling.load())

    @property
    def ready(self) -> bool:
        """An entry point answers newcomers itself. Any other node must be found through one."""
        return self._node.is_entry_point or any(not link.closed.is_set() for link in self._findable_through)

    def receive(self, wire: bytes, source: bytes) -> None:
        if self._verifier.take(wire):
            self._delivery.pass_on(wire, source)

    async def publish(self, wire: bytes) -> None:
        self._verifier.take(wire)
        await self._delivery.hand_over(wire)

    def _renew_record(self) -> Record:
        record = self._node.dht.own = Record.listing(self._node.part.key, self._node.me)
        return record

    async def _attend(self, link: Link) -> None:
        """Newcomers ask their entry point who is in the stream. Leave our record there, and ask too."""
        node, timers = self._node, self._node.config.timers
        node.problem, misses = "checking that the network can find this node", 0
        for due in self._due:
            due.set()
        try:
            while True:
                await node.dht.store_at(link, self._renew_record())
                members = listed(await node.dht.fetch_through(link, node.part.key) or [])
                self._neighbours.consider(members)
                misses = 0 if node.me in members else misses + 1
                if not misses:
                    if len(members) > 1:  # Publishers may pick another member, so ready should mean linked.
                        await wait_for_event(self._delivery.has_neighbour, LINKING_SECONDS)
                    self._findable_through.add(link)
                elif misses > MISSES_TOLERATED:
                    self._findable_through.discard(link)
                    node.problem = "the network does not list this node in the stream"
                await asyncio.sleep(min(timers.refresh, timers.last_retry) if misses else timers.refresh)
        finally:
            self._findable_through.discard(link)

    async def _repeat(self, job: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run a job at every refresh, and at once after a new connection to an entry point."""
        due = asyncio.Event()
        self._due.append(due)
        while True:
            due.clear()
            await asyncio.wait([self._node.tasks.spawn(job())])  # A fault in one round does not end them.
            await wait_for_event(due, self._node.config.timers.refresh)

    async def _list(self) -> None:
        await self._node.dht.store(self._renew_record())

    async def _explore(self) -> None:
        findings = await self._node.dht.searcher.search(self._node.part.key, Operation.FETCH)
        members = listed(findings.records.values())
        self._neighbours.consider(members)
        await self._neighbours.discovery.explore(members)

    async def _test_door(self) -> None:
        node = self._node
        linked = [entry for entry in node.config.other_entry_points if node.links.get(entry.node_id)]
        if node.me.address and linked:
            await node.connector.door.test(node.me.address, random.choice(linked).address)

    def leave(self) -> None:
        self._neighbours.leave()
        # Official nodes let a withdrawn record outrank a newer one, which would hide a node that comes back
        # under the same id. Such a node lets its record run out instead.
        if self._node.config.node_id is None:
            self._node.dht.withdraw()
