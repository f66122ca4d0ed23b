"""Turns a contact into a link: picks the transport, shakes hands, and settles who wins when both dial."""

import asyncio
import re
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

from google.protobuf.message import DecodeError

from pombo_push import __version__
from pombo_push.errors import Unavailable
from pombo_push.net.guard import system_resolver
from pombo_push.net.web import Egress
from pombo_push.streamr import schema
from pombo_push.streamr.bounded import Tasks, wait_for_event
from pombo_push.streamr.config import Address, PeerConfig
from pombo_push.streamr.connectivity import ASK, Door, answer_check
from pombo_push.streamr.contact import Contact, Way, way_to
from pombo_push.streamr.ids import is_offerer
from pombo_push.streamr.link import Channel, Link
from pombo_push.streamr.links import Links
from pombo_push.streamr.reach import Reach
from pombo_push.streamr.router import Router
from pombo_push.streamr.rpc import Caller, Rpc, opening_frame
from pombo_push.streamr.schema import WEBRTC_CONNECTOR, WEBSOCKET_CONNECTOR, Frame, HandshakeError, Message
from pombo_push.streamr.signalling import Signalling
from pombo_push.streamr.websocket import Dialler, Websocket

MAX_ATTEMPTS = 48
LIVENESS_SECONDS = 2.0
RIVAL_SECONDS = 1.0  # How long we wait for a node's own dial, which it has preferred to ours.
APPLICATION = f"pombo-push/{__version__}"
VISITOR = " visitor"

_REFUSALS = {
    HandshakeError.DUPLICATE: "it believes that it is still connected to this node id",
    HandshakeError.WRONG_TARGET: "it has another node id",
    HandshakeError.VERSION: "it speaks another version of the protocol",
}


@dataclass(slots=True)
class _Attempt:
    node_id: bytes
    way: Way
    payer: Link | None
    task: asyncio.Task[None] = field(init=False)
    done: asyncio.Event = field(default_factory=asyncio.Event)
    problem: str = "it did not answer in time"


class Connector:
    def __init__(self, config: PeerConfig, rpc: Rpc, links: Links, router: Router, tasks: Tasks) -> None:
        self._config = config
        self._rpc = rpc
        self._links = links
        self._router = router
        self._tasks = tasks
        self._dialler = Dialler(config.egress or Egress())
        self._entry_points = {entry.node_id: entry.address for entry in config.other_entry_points}
        doors = self._entry_points.values() or filter(None, [rpc.me.address])
        self.reach = Reach(doors, config.resolver or system_resolver, tasks)
        self.door = Door(self._dialler, self.reach.for_operator, config.timers.handshake)
        self._attempts: dict[bytes, _Attempt] = {}
        self._application = APPLICATION + (VISITOR if links.visitor else "")
        self.signalling = Signalling(config, rpc, router, self._on_offer)
        rpc.serve(WEBSOCKET_CONNECTOR, schema.DIAL_ME, self._on_dial_me, routed=True)
        rpc.serve(WEBRTC_CONNECTOR, schema.OFFER_ME, self._on_offer_me, routed=True)

    async def connect(self, contact: Contact) -> Link:
        """The link to a node, made if need be. Raises `Unavailable`."""
        if link := self._links.get(contact.id):
            return link
        if contact.id == self._rpc.me.id:
            raise Unavailable("it is this node")
        attempt = self._attempts.get(contact.id) or self._start(contact, self._way_to(contact))
        if attempt is None:
            raise Unavailable("too many connections are being made")
        await attempt.done.wait()
        if link := self._links.get(contact.id):
            return link
        raise Unavailable(attempt.problem)

    async def try_connect(self, contact: Contact) -> Link | None:
        with suppress(Unavailable):
            return await self.connect(contact)
        return None

    def needs_webrtc(self, contact: Contact) -> bool:
        return not self._links.get(contact.id) and self._way_to(contact) is Way.WEBRTC

    def _way_to(self, contact: Contact) -> Way:
        return Way.DIAL if contact.id in self._entry_points else way_to(contact, self._rpc.me)

    def _start(self, contact: Contact, way: Way, payer: Link | None = None) -> _Attempt | None:
        """`payer` is the link over which a stranger asked for this."""
        if contact.id not in self._entry_points and not self._make_room(payer):
            return None
        work = {Way.DIAL: self._dial, Way.BE_DIALLED: self._be_dialled, Way.WEBRTC: self._webrtc}[way]
        attempt = self._attempts[contact.id] = _Attempt(contact.id, way, payer)
        attempt.task = self._tasks.spawn(self._pursue(contact, work, attempt))
        attempt.task.add_done_callback(lambda _: self._forget(attempt))
        return attempt

    def _make_room(self, payer: Link | None) -> bool:
        """When all places are taken, whoever holds most gives one up, and gets no more."""
        attempts = [
            attempt for node_id, attempt in self._attempts.items() if node_id not in self._entry_points
        ]
        if len(attempts) < MAX_ATTEMPTS:
            return True
        held = Counter(attempt.payer for attempt in attempts)
        oldest = max(attempts, key=lambda attempt: held[attempt.payer])
        if held[oldest.payer] == held[payer]:
            return False
        self._cancel(oldest)
        return True

    def _cancel(self, attempt: _Attempt) -> None:
        self._forget(attempt)
        if attempt.task is not asyncio.current_task():
            attempt.task.cancel()

    def _forget(self, attempt: _Attempt) -> None:
        if not attempt.done.is_set():
            attempt.done.set()
            del self._attempts[attempt.node_id]
            self.signalling.forget(attempt.node_id)

    async def _pursue(
        self, contact: Contact, work: Callable[[Contact, _Attempt], Awaitable[None]], attempt: _Attempt
    ) -> None:
        try:
            async with asyncio.timeout(self._config.timers.handshake):
                await work(contact, attempt)
        except Unavailable as error:
            attempt.problem = str(error)
        except (ConnectionError, DecodeError):
            attempt.problem = "it did not complete a Streamr handshake"
        except TimeoutError:
            pass

    async def _dial(self, contact: Contact, attempt: _Attempt) -> None:
        # An entry point is dialled where the operator said, whatever a stranger claims for its id.
        address: Address | None = self._entry_points.get(contact.id)
        guard = self.reach.for_operator if address else await self.reach.for_strangers()
        address = address or contact.address
        assert address
        await self._introduce(await self._dialler.dial(address, guard), contact, attempt)

    async def _be_dialled(self, contact: Contact, attempt: _Attempt) -> None:
        self._rpc.notify(self._router.to(contact), WEBSOCKET_CONNECTOR, schema.DIAL_ME)
        await attempt.done.wait()

    async def _webrtc(self, contact: Contact, attempt: _Attempt) -> None:
        channel = await self.signalling.open(contact, await self.reach.for_strangers())
        if is_offerer(self._rpc.me.id, contact.id):
            return await self._introduce(channel, contact, attempt)
        kept = False
        try:
            kept = await self._welcome(channel, contact.id)
        finally:
            if not kept:
                await channel.close()

    def _on_dial_me(self, caller: Caller, _: Message) -> None:
        if caller.contact.address:
            self._when_unlinked(caller, Way.DIAL)

    def _on_offer_me(self, caller: Caller, _: Message) -> None:
        if is_offerer(self._rpc.me.id, caller.contact.id) and caller.contact.id not in self._entry_points:
            self._when_unlinked(caller, Way.WEBRTC)

    def _when_unlinked(self, caller: Caller, way: Way) -> None:
        node_id = caller.contact.id

        async def start_if_dead() -> None:
            if not await self._is_linked(node_id) and node_id not in self._attempts:
                self._start(caller.contact, way, caller.link)

        if node_id in self._attempts:
            return
        if not self._links.get(node_id):
            self._start(caller.contact, way, caller.link)
        elif self._rpc.has_room(caller.link):
            self._rpc.charge(caller.link, self._tasks.spawn(start_if_dead()))

    def _on_offer(self, caller: Caller) -> bool:
        """True if an attempt will answer it."""
        if caller.contact.id in self._entry_points:
            return False
        attempt = self._attempts.get(caller.contact.id) or self._start(
            caller.contact, Way.WEBRTC, caller.link
        )
        return attempt is not None and attempt.way is Way.WEBRTC

    async def _is_linked(self, node_id: bytes) -> bool:
        """Anyone can claim any id, so a link gives way to a new one only if it no longer answers."""
        if link := self._links.get(node_id):
            link.quiet = link.quiet or 1  # Any frame resets this: on a busy link the reply may come late.
            await self._links.ping(link, LIVENESS_SECONDS)
            if link.quiet:
                link.abandon()
        return self._links.get(node_id) is not None

    async def _introduce(self, channel: Channel, contact: Contact, attempt: _Attempt) -> None:
        """The dialler's or offerer's half of the handshake."""
        hello = schema.Hello(
            source=self._rpc.me.wire,
            target=contact.wire,
            version=schema.VERSION,
            application=self._application,
        )
        kept = False
        try:
            await _send(channel, hello=hello)
            welcome = (await _receive(channel)).welcome
            if welcome.HasField("error"):
                if welcome.error == HandshakeError.DUPLICATE:
                    await wait_for_event(attempt.done, RIVAL_SECONDS)
                raise Unavailable(_REFUSALS.get(welcome.error, "it refused the handshake"))
            other = Contact.decode(welcome.source)
            if other.id != contact.id:
                raise Unavailable(_REFUSALS[HandshakeError.WRONG_TARGET])
            if not _is_supported(welcome.version):
                raise Unavailable(_REFUSALS[HandshakeError.VERSION])
            if kept := not self._links.get(other.id) or is_offerer(self._rpc.me.id, other.id):
                self._adopt(other, channel, welcome.application)
        finally:
            if not kept:
                await channel.close()

    async def _welcome(self, channel: Channel, expected: bytes | None = None) -> bool:
        """The other half. True if the channel became a link."""
        hello = (await _receive(channel)).hello
        other, me = Contact.decode(hello.source), self._rpc.me
        error = None
        if not _is_supported(hello.version):
            error = HandshakeError.VERSION
        elif expected not in (None, other.id) or (hello.target and Contact.decode(hello.target).id != me.id):
            error = HandshakeError.WRONG_TARGET
        elif other.id == me.id or await self._is_linked(other.id) or self._our_dial_wins(other):
            error = HandshakeError.DUPLICATE
        welcome = schema.Welcome(
            source=me.wire, error=error, version=schema.VERSION, application=self._application
        )
        await _send(channel, welcome=welcome)
        if error is None:
            self._adopt(other, channel, hello.application)
        return error is None

    def _our_dial_wins(self, other: Contact) -> bool:
        """We are always dialling an entry point that we lack, so nobody gets to call us in its name."""
        attempt = self._attempts.get(other.id)
        dialling = other.id in self._entry_points or (attempt is not None and attempt.way is Way.DIAL)
        return dialling and is_offerer(self._rpc.me.id, other.id)

    def _adopt(self, contact: Contact, channel: Channel, application: str) -> None:
        self._links.add(contact, channel, private=application.endswith(VISITOR))
        if attempt := self._attempts.get(contact.id):
            self._cancel(attempt)

    async def greet(self, websocket: Websocket, action: str, ip: str) -> bool:
        """Serve a websocket that someone opened to us. The listener sets the deadline."""
        self.door.knock()
        with suppress(ConnectionError, DecodeError):
            if action == ASK:
                check = (await _receive(websocket)).check
                await websocket.send(
                    await answer_check(check, ip, self._dialler, await self.reach.for_strangers())
                )
            if not action:
                return await self._welcome(websocket)
            await websocket.receive()  # Official nodes take it for a failure if we hang up first.
        return False

    async def close(self) -> None:
        await self._dialler.close()


def _is_supported(version: str) -> bool:
    """A newer node decides for itself whether it can talk to us."""
    return re.fullmatch(r"[1-9][0-9]*\.[0-9]+", version) is not None


async def _send(channel: Channel, **body: Message) -> None:
    await channel.send(opening_frame(schema.HANDSHAKER, **body))


async def _receive(channel: Channel) -> Message:
    frame = await channel.receive()
    if frame is None or len(frame) > schema.MAX_CONTROL_BYTES:
        raise ConnectionError
    return Frame.FromString(frame)
