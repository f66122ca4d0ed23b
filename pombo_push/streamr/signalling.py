"""Sets up a WebRTC channel by exchanging descriptions through the network."""

import asyncio
import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pombo_push.net.guard import Guard
from pombo_push.streamr import schema
from pombo_push.streamr.bounded import Sweeper
from pombo_push.streamr.config import PeerConfig
from pombo_push.streamr.contact import Contact
from pombo_push.streamr.ids import is_offerer
from pombo_push.streamr.link import Channel
from pombo_push.streamr.router import Router
from pombo_push.streamr.rpc import Caller, Rpc, new_id
from pombo_push.streamr.schema import WEBRTC_CONNECTOR, Message

if TYPE_CHECKING:
    from pombo_push.streamr.webrtc import DataChannel

SWEEP_EVERY = 32  # A closed connection holds about 250 KB until then.
MAX_EXCHANGES = 128
MAX_CANDIDATES = 32
MAX_CANDIDATE_BYTES = 512
MAX_DESCRIPTION_BYTES = 8192


@dataclass(slots=True)
class _Exchange:
    """What one node has sent us for one connection. Routing can reorder it, so candidates may come first."""

    in_use: bool = False  # By a connection attempt, and those are limited.
    connection: str = ""
    description: str = ""
    described: asyncio.Event = field(default_factory=asyncio.Event)
    candidates: asyncio.Queue[tuple[int, str]] = field(default_factory=lambda: asyncio.Queue(MAX_CANDIDATES))


class Signalling:
    def __init__(
        self, config: PeerConfig, rpc: Rpc, router: Router, on_offer: Callable[[Caller], bool]
    ) -> None:
        self._config = config
        self._rpc = rpc
        self._router = router
        self._start_answering = on_offer
        self._exchanges: dict[bytes, _Exchange] = {}
        self._loaded = False
        self._sweeper = Sweeper(SWEEP_EVERY)
        rpc.serve(WEBRTC_CONNECTOR, schema.OFFER, self._on_offer, routed=True)
        rpc.serve(WEBRTC_CONNECTOR, schema.ANSWER, self._on_answer, routed=True)
        rpc.serve(WEBRTC_CONNECTOR, schema.CANDIDATE, self._on_candidate, routed=True)

    async def load(self) -> None:
        """Importing aiortc takes half a second, which the event loop cannot spare."""
        if not self._loaded:
            await asyncio.to_thread(importlib.import_module, "pombo_push.streamr.webrtc")
            self._loaded = True

    async def open(self, contact: Contact, guard: Guard) -> Channel:
        """Raises `ConnectionError`. The caller sets the deadline."""
        await self.load()
        from pombo_push.streamr.webrtc import DataChannel

        self._sweeper.count_connection()
        exchange = self._exchange(contact.id)
        channel = DataChannel(guard, self._config.effective_ice_servers, self._config.timers.gather)
        try:
            negotiate = self._offer if is_offerer(self._rpc.me.id, contact.id) else self._answer
            await negotiate(channel, contact, exchange)
            await self._connect(channel, exchange)
        except BaseException:
            await channel.close()
            raise
        return channel

    async def _offer(self, channel: "DataChannel", contact: Contact, exchange: _Exchange) -> None:
        exchange.connection, sdp = new_id(), await channel.offer()
        route = self._router.to(contact)
        self._rpc.notify(route, WEBRTC_CONNECTOR, schema.OFFER, sdp=sdp, connection=exchange.connection)
        await exchange.described.wait()
        await channel.take_answer(exchange.description)

    async def _answer(self, channel: "DataChannel", contact: Contact, exchange: _Exchange) -> None:
        route = self._router.to(contact)
        if not exchange.description:
            self._rpc.notify(route, WEBRTC_CONNECTOR, schema.OFFER_ME)
        await exchange.described.wait()
        sdp = await channel.answer(exchange.description)
        self._rpc.notify(route, WEBRTC_CONNECTOR, schema.ANSWER, sdp=sdp, connection=exchange.connection)

    async def _connect(self, channel: "DataChannel", exchange: _Exchange) -> None:
        async def add_candidates() -> None:
            for _ in range(MAX_CANDIDATES):
                connection, line = await exchange.candidates.get()
                if connection == hash(exchange.connection):
                    await channel.add_candidate(line)

        adding = asyncio.create_task(add_candidates())
        try:
            await channel.opened()
        finally:
            adding.cancel()

    def forget(self, node_id: bytes) -> None:
        """The attempt to connect to this node has ended."""
        self._exchanges.pop(node_id, None)

    def _exchange(self, node_id: bytes) -> _Exchange:
        exchange = self._exchanges.setdefault(node_id, _Exchange())
        exchange.in_use = True
        return exchange

    def _on_offer(self, caller: Caller, offer: Message) -> None:
        node_id = caller.contact.id
        if is_offerer(node_id, self._rpc.me.id) and offer.ByteSize() <= MAX_DESCRIPTION_BYTES:
            if not self._start_answering(caller):
                return
            if not (exchange := self._exchange(node_id)).description:
                exchange.connection, exchange.description = offer.connection, offer.sdp
                exchange.described.set()

    def _on_answer(self, caller: Caller, answer: Message) -> None:
        exchange = self._exchanges.get(caller.contact.id)
        if exchange and exchange.connection == answer.connection and len(answer.sdp) <= MAX_DESCRIPTION_BYTES:
            exchange.description = answer.sdp
            exchange.described.set()

    def _on_candidate(self, caller: Caller, candidate: Message) -> None:
        node_id = caller.contact.id
        if node_id not in self._exchanges and len(self._exchanges) >= MAX_EXCHANGES:
            # Candidates whose offer never came are all that can pile up, and must displace only each other.
            unused = (other for other, exchange in self._exchanges.items() if not exchange.in_use)
            self._exchanges.pop(next(unused, node_id), None)
        waiting = self._exchanges.setdefault(node_id, _Exchange()).candidates
        if not waiting.full() and len(candidate.line) <= MAX_CANDIDATE_BYTES:
            waiting.put_nowait((hash(candidate.connection), candidate.line))
