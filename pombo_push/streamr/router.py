"""Carries frames between nodes that have no connection, each hop nearer to the target's id."""

import asyncio
from collections.abc import Iterator
from time import monotonic
from typing import NamedTuple

from google.protobuf.message import DecodeError

from pombo_push.streamr import schema
from pombo_push.streamr.bounded import Seen, put_newest
from pombo_push.streamr.contact import MAX_LISTED, Contact, checked_id, closest, decode_all
from pombo_push.streamr.ids import distance
from pombo_push.streamr.link import Link
from pombo_push.streamr.links import Links
from pombo_push.streamr.rpc import Caller, Reply, Rpc, new_id
from pombo_push.streamr.schema import FORWARD, LAYER_0, ROUTE, SEARCH, Message, Method, Parcel, RouteError

HOP_SECONDS = 2.0
MAX_HOPS = MAX_LISTED
MAX_ATTEMPTS = 5
FIRST_HOPS = 2  # The sender uses two paths, in case one ends at a dead node.
SEEN_PARCELS = 8192
MAX_DETOURS = 1024
DETOUR_SECONDS = 10.0


class Route(NamedTuple):
    """The routed way to a node."""

    router: "Router"
    contact: Contact

    def send(self, frame: bytes) -> bool:
        return self.router.send(self.contact, frame)


class Router:
    def __init__(self, rpc: Rpc, links: Links, entry_points: list[Contact]) -> None:
        self.joined = False  # Whether the nodes nearest to our id know us, so that frames find us unaided.
        self._rpc = rpc
        self._links = links
        self._entry_points = entry_points
        self._seen = Seen(SEEN_PARCELS)
        self._detours: dict[bytes, tuple[bytes, float]] = {}  # A joining node's entry point, and until when.
        rpc.serve(LAYER_0, ROUTE, self._on_route)
        rpc.serve(LAYER_0, FORWARD, self._on_forward)

    def to(self, contact: Contact) -> Route:
        return Route(self, contact)

    def send(self, contact: Contact, frame: bytes) -> bool:
        parcel = Parcel(id=new_id(), source=self._rpc.me.wire, target=contact.id, frame=frame)
        if not self.joined:
            parcel.reachable_through.extend(e.wire for e in self._entry_points if self._links.get(e.id))
        through, until = self._detours.get(contact.id, (b"", 0))
        if monotonic() < until and not self._links.get(contact.id):
            parcel.target = through
            return self.pass_on(FORWARD, parcel) > 0
        return self.pass_on(ROUTE, parcel) > 0

    def is_new(self, parcel: Message) -> bool:
        """Raises `DecodeError` for a parcel that no honest node sends."""
        checked_id(parcel.target)
        if len(parcel.path) >= MAX_HOPS or len(parcel.first_hops) > MAX_ATTEMPTS:
            raise DecodeError("the parcel has come too far")
        return self._seen.is_new(parcel.id)

    def pass_on(self, method: Method, parcel: Message, payer: Link | None = None, avoid: bytes = b"") -> int:
        """Send a parcel onward, and return along how many paths. `payer` is the link that brought it."""
        if payer and not self._rpc.has_room(payer):
            return 0
        hops = self._next_hops(parcel, avoid)
        if is_ours := payer is None:
            hops = [hop for hop in hops if self._rpc.has_room(hop)]
        if hops and hops[0].contact.id == parcel.target and (method is not SEARCH or not is_ours):
            count = 1
        else:
            count = min(len(hops), FIRST_HOPS if is_ours else 1)
        if is_ours and method is SEARCH:
            parcel.first_hops.extend(hop.contact.id.hex() for hop in hops[:count])
        parcel.path.append(self._rpc.me.wire)
        spare = iter(hops[count:])
        for hop in hops[:count]:
            self._attempt(hop, method, parcel, spare, payer)
        return count

    def _next_hops(self, parcel: Message, avoid: bytes) -> list[Link]:
        target, path = parcel.target, decode_all(parcel.path)
        passed = {avoid.hex(), *parcel.first_hops, *(contact.id.hex() for contact in path)}
        usable = {
            link.contact.id: link
            for link in self._links
            if link.contact.id.hex() not in passed and (not link.private or link.contact.id == target)
        }
        nearest = closest((link.contact for link in usable.values()), target, MAX_ATTEMPTS)
        if path:
            limit = distance(path[-1].id, target)
            nearest = [contact for contact in nearest if distance(contact.id, target) < limit]
        return [usable[contact.id] for contact in nearest]

    def _attempt(
        self, hop: Link, method: Method, parcel: Message, spare: Iterator[Link], payer: Link | None
    ) -> None:
        def on_receipt(reply: Reply) -> None:
            receipt = reply.result()
            refused = receipt is None or (receipt.HasField("error") and hop.contact.id != parcel.target)
            if refused and (other := next((link for link in spare if not link.closed.is_set()), None)):
                self._attempt(other, method, parcel, spare, payer)

        reply: asyncio.Future[Message] = self._rpc.call(hop, LAYER_0, method, parcel, HOP_SECONDS)
        reply.add_done_callback(on_receipt)
        self._rpc.charge(payer or hop, reply)  # Our own parcels wait at the cost of the hop that is slow.

    def _on_route(self, caller: Caller, parcel: Message) -> Message:
        if not self.is_new(parcel):
            return receipt(parcel, RouteError.DUPLICATE)
        return self._route(ROUTE, parcel, caller.link)

    def _on_forward(self, caller: Caller, parcel: Message) -> Message:
        """The target is an entry point, which sends the frame on to a node that is still joining."""
        if not self.is_new(parcel):
            return receipt(parcel, RouteError.DUPLICATE)
        if parcel.target != self._rpc.me.id:
            return self._route(FORWARD, parcel, caller.link)
        onward = Parcel()
        onward.CopyFrom(parcel)
        onward.id, onward.target = new_id(), Contact.decode(schema.Frame.FromString(parcel.frame).target).id
        answer = self._route(ROUTE, onward, caller.link)
        answer.id = parcel.id
        return answer

    def _route(self, method: Method, parcel: Message, link: Link) -> Message:
        if parcel.target == self._rpc.me.id:
            self._open(parcel, link)
        elif not self.pass_on(method, parcel, link):
            return receipt(parcel, RouteError.NO_TARGETS)
        return receipt(parcel)

    def _open(self, parcel: Message, link: Link) -> None:
        frame, me = schema.Frame.FromString(parcel.frame), self._rpc.me
        sender = Contact.decode(frame.source)
        if sender.id == me.id or not self._seen.is_new((sender.id, frame.id)):
            return
        if through := [entry for entry in decode_all(parcel.reachable_through) if entry.id != me.id]:
            put_newest(self._detours, sender.id, (through[0].id, monotonic() + DETOUR_SECONDS), MAX_DETOURS)
        self._rpc.handle(frame, self.to(sender), link)


def receipt(parcel: Message, error: RouteError | None = None) -> Message:
    return schema.Receipt(id=parcel.id, error=error)
