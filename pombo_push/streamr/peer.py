"""A peer in one Streamr stream, as the rest of the project sees it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from typing import Self

from coincurve import PrivateKey

from pombo_push.errors import ConfigError, Unavailable
from pombo_push.streamr.bounded import wait_for_event
from pombo_push.streamr.config import Address, EntryPoint, PeerConfig
from pombo_push.streamr.delivery import Delivery
from pombo_push.streamr.member import Member
from pombo_push.streamr.messages import MAX_OVERHEAD_BYTES, Verifier, sign
from pombo_push.streamr.node import Node
from pombo_push.streamr.publisher import Publisher
from pombo_push.streamr.records import listed
from pombo_push.streamr.rpc import new_id
from pombo_push.streamr.schema import MAX_FRAME_BYTES
from pombo_push.streamr.websocket import Listener

DEFAULT_MAX_CONTENT_BYTES = 8 * 1024
DEFAULT_TIMEOUT_SECONDS = 10.0


@dataclass(frozen=True, slots=True)
class PeerStatus:
    """Safe to log and show: it holds no address."""

    ready: bool
    reason: str
    """Why it is not ready; empty when it is."""
    unreachable: bool
    """The entry points' calls to the address that it advertises do not arrive."""
    neighbours: int
    connections: int
    webrtc_connections: int
    entry_points_connected: int
    unsent_frames: int
    """Frames dropped so far because the node that they were for had fallen too far behind."""


class Peer:
    """With `on_message`, a member of the stream. Without, a publisher that leaves no trace in the network.

    `on_message(content)` is called once for each new message whose signature holds. `on_drop(reason)` gets
    "too_large", "bad_signature" or "malformed". Both run on the event loop and must not block.
    """

    def __init__(
        self,
        config: PeerConfig,
        on_message: Callable[[bytes], None] | None = None,
        on_drop: Callable[[str], None] | None = None,
        max_content_bytes: int = DEFAULT_MAX_CONTENT_BYTES,
    ) -> None:
        self._config = config
        self._on_message = on_message
        self._on_drop = on_drop or (lambda reason: None)
        self._max_content_bytes = max_content_bytes

    async def __aenter__(self) -> Self:
        """Binds the port, or raises `ConfigError`, and joins in the background."""
        config = self._config
        async with AsyncExitStack() as stack:
            listener = Listener(config.listen, config.timers.handshake) if config.listen else None
            if listener:
                stack.push_async_callback(listener.close)
            node = self._node = Node(
                config, self._advertised(listener), self._on_drop, member=bool(self._on_message)
            )
            stack.push_async_callback(node.close)
            self._delivery = Delivery(node.part, node.rpc, node.links)
            self._role = self._choose_role()
            if listener:
                stack.callback(listener.stop_accepting)
                await listener.start(node.connector.greet)
            self._role.start()
            stack.callback(self._role.leave)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def _choose_role(self) -> Member | Publisher:
        if self._on_message is None:
            return Publisher(self._node, self._delivery)
        verifier = Verifier(self._config.stream_id, self._max_content_bytes, self._on_message, self._on_drop)
        return Member(self._node, self._delivery, verifier)

    def _advertised(self, listener: Listener | None) -> Address | None:
        config = self._config
        if config.public_url:
            return Address.parse(config.public_url)
        if listener is None:
            return None
        for entry in config.entry_points:
            if entry.node_id == config.node_id:
                return entry.address
        if config.entry_points:
            return None
        return Address.of_listener(listener.host, listener.port)

    @property
    def node_id(self) -> bytes:
        return self._node.me.id

    @property
    def entry_point(self) -> EntryPoint | None:
        """How others can join through this peer; None if only WebRTC reaches it."""
        me = self._node.me
        return EntryPoint(me.id, me.address) if me.address else None

    def status(self) -> PeerStatus:
        node, ready = self._node, self._role.ready
        links = list(node.links)
        return PeerStatus(
            ready=ready,
            reason="" if ready else node.problem,
            unreachable=node.connector.door.blocked,
            neighbours=len(self._delivery.neighbours),
            connections=len(links),
            webrtc_connections=sum(link.kind == "webrtc" for link in links),
            entry_points_connected=sum(node.links.get(entry.id) is not None for entry in node.entry_points),
            unsent_frames=node.links.backlog.dropped,
        )

    async def wait_for_neighbour(self, timeout: float = DEFAULT_TIMEOUT_SECONDS) -> None:
        """Raises `Unavailable`."""
        self._hurry()
        if not await wait_for_event(self._delivery.has_neighbour, timeout):
            raise self._unavailable(timeout)

    async def publish(
        self, content: bytes, key: PrivateKey, timeout: float = DEFAULT_TIMEOUT_SECONDS
    ) -> None:
        """Sign JSON with `key`, and return once a member of the stream has read it. Raises `Unavailable`."""
        if len(content) > MAX_FRAME_BYTES - MAX_OVERHEAD_BYTES:
            raise ConfigError("the message is too large for Streamr, whose limit is 1 MiB")
        wire = sign(self._config.stream_id, content, key, time.time_ns() // 1_000_000, new_id()[:20])
        self._hurry()
        try:
            async with asyncio.timeout(timeout):
                await self._role.publish(wire)
        except TimeoutError:
            raise self._unavailable(timeout) from None

    def _hurry(self) -> None:
        if not self._delivery.neighbours:
            self._node.hurry()

    def _unavailable(self, timeout: float) -> Unavailable:
        status = self.status()
        cause = "no neighbour answered" if status.neighbours else status.reason or "no other node is in it"
        return Unavailable(f"the stream was not reached within {timeout:g} s: {cause}")


@dataclass(frozen=True, slots=True)
class Probe:
    """How far a newcomer got. `problem` is empty if it reached the node, and holds no address."""

    joined: bool = False
    listed: bool = False
    reached: bool = False
    transport: str | None = None
    problem: str = ""


async def probe(config: PeerConfig, node_id: bytes, timeout: float = 30) -> Probe:
    """Do what a publisher does, short of publishing: join, look the node up, connect and ask it."""
    config = replace(config, node_id=None, listen=None, public_url=None)
    node = Node(config, None, lambda reason: None, member=False)
    result = Probe(problem="no entry point answered in time")
    try:
        async with asyncio.timeout(timeout):
            async for step in _probe(node, node_id):
                result = step
    except TimeoutError:
        pass
    finally:
        await node.close()
    return result


async def _probe(node: Node, node_id: bytes) -> AsyncIterator[Probe]:
    """Before each step, what holds if that step never ends."""
    attempts = await asyncio.gather(*map(node.connector.connect, node.entry_points), return_exceptions=True)
    entries = [link for link in attempts if not isinstance(link, BaseException)]
    if not entries:
        yield Probe(problem=f"no entry point can be joined: {attempts[0]}")
        return
    yield Probe(joined=True, problem="the network does not list the node in the stream")
    answers = await asyncio.gather(*(node.dht.fetch_through(link, node.part.key) for link in entries))
    contact = next((c for records in answers for c in listed(records or []) if c.id == node_id), None)
    if contact is None:
        return
    found = Probe(joined=True, listed=True, problem="the node is listed, but does not answer")
    yield found
    try:
        link = await node.connector.connect(contact)
    except Unavailable as error:
        yield replace(found, problem=f"the node is listed, but {error}")
        return
    if await Delivery(node.part, node.rpc, node.links).ask(link) is not None:
        yield replace(found, reached=True, transport=link.kind, problem="")
