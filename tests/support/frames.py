"""Feeds arbitrary bytes to the parsers, or to a whole member with no sockets, for fuzzing and tests."""

import asyncio
import logging
from contextlib import suppress

from coincurve import PrivateKey
from google.protobuf.message import DecodeError

from pombo_push.errors import Unavailable
from pombo_push.net.guard import Guard
from pombo_push.streamr import schema as s
from pombo_push.streamr.config import Address, PeerConfig
from pombo_push.streamr.contact import Contact, decode_all
from pombo_push.streamr.delivery import Delivery
from pombo_push.streamr.member import Member
from pombo_push.streamr.messages import Verifier, sign
from pombo_push.streamr.node import Node
from pombo_push.streamr.records import Record, listed, merge
from pombo_push.streamr.webrtc import checked_candidate, split_description
from tests.support.streamr import PART, STREAM, message_frame, rpc_frame

HOME = Address("127.0.0.1", 1, tls=False)
ME, SENDER, OTHER, FAR = (Contact.new(bytes([number]) * 20, HOME) for number in range(1, 5))
GENUINE = message_frame(sign(STREAM, b"after", PrivateKey.from_int(1), 1, "c"))
_LISTING = Record.listing(PART.key, FAR)
_SEARCH = s.Frame(search={"session": "s", "operation": 1}).SerializeToString()
_PARCEL = {"id": "1", "source": FAR.wire, "target": OTHER.id, "path": [SENDER.wire], "first_hops": ["00"]}
_INNER = rpc_frame(PART.discovery_service, s.PING, b"", source=FAR.wire, target=OTHER.wire)
_CANDIDATE = "candidate:1 1 udp 1 8.8.8.8 9 typ srflx raddr 0.0.0.0 rport 0"
_SDP = f"v=0\r\nm=application 9 UDP/DTLS/SCTP webrtc-datachannel\r\na={_CANDIDATE}\r\n"

# Service, method, whether it is routed, and a well-formed request.
CALLS = [
    (
        PART.delivery_service,
        s.DELIVER,
        False,
        s.StreamMessage.FromString(s.Frame.FromString(GENUINE).rpc.body.value),
    ),
    (PART.delivery_service, s.BEFRIEND, False, {"part": PART.id, "in_place_of": OTHER.id}),
    (PART.delivery_service, s.INTERLEAVE, False, {"newcomer": FAR.wire}),
    (PART.delivery_service, s.UPDATE, False, {"neighbours": [FAR.wire]}),
    (PART.delivery_service, s.LEAVE_STREAM, False, {}),
    (PART.discovery_service, s.CLOSEST, True, {"target": FAR.id}),
    (PART.discovery_service, s.RING, True, {"target": bytes(15)}),
    (s.LAYER_0, s.CLOSEST, False, {"target": FAR.id}),
    (
        s.LAYER_0,
        s.ROUTE,
        False,
        _PARCEL | {"target": ME.id, "frame": _INNER, "reachable_through": [OTHER.wire]},
    ),
    (s.LAYER_0, s.FORWARD, False, _PARCEL | {"target": ME.id, "frame": _INNER}),
    (s.LAYER_0, s.SEARCH, False, _PARCEL | {"frame": _SEARCH}),
    (s.LAYER_0, s.STORE, False, _LISTING.encode(s.STORE.request)),
    (s.LAYER_0, s.REPLICATE, False, {"entry": _LISTING.entry()}),
    (s.LAYER_0, s.FETCH_FOR_ME, False, {"key": FAR.id}),
    (s.LAYER_0, s.STORE_FOR_ME, False, {"key": FAR.id, "data": b"x"}),
    (s.CONNECTION_MANAGER, s.LOCK, False, {"name": "a"}),
    (s.WEBSOCKET_CONNECTOR, s.DIAL_ME, True, {}),
    (s.WEBRTC_CONNECTOR, s.OFFER, True, {"sdp": _SDP, "connection": "c"}),
    (s.WEBRTC_CONNECTOR, s.ANSWER, True, {"sdp": _SDP, "connection": "c"}),
    (s.WEBRTC_CONNECTOR, s.CANDIDATE, True, {"line": _CANDIDATE, "connection": "c"}),
]
RAW, HELLO, CHECK, REPLY = range(len(CALLS), len(CALLS) + 4)
_BODIES = [method.request(**body) if isinstance(body, dict) else body for _, method, _, body in CALLS]
_BODIES += [
    s.Frame.FromString(GENUINE),
    s.Frame(hello={"source": FAR.wire, "target": ME.wire, "version": "1.1"}),
    s.Frame(check={"host": "a.test", "port": 1}),
    s.CLOSEST.response(peers=[FAR.wire]),
]
SEEDS = [bytes([kind]) + body.SerializeToString() for kind, body in enumerate(_BODIES)]
_BARE = (_BODIES[0], _LISTING.entry(), s.Descriptor.FromString(FAR.wire))
PARSER_SEEDS = [_SDP.encode(), *(message.SerializeToString() for message in _BARE)]


class _Channel:
    kind = "websocket"

    def __init__(self, *frames):
        self.inbox, self.sent = asyncio.Queue(), []
        for frame in frames:
            self.inbox.put_nowait(frame)

    async def receive(self):
        return await self.inbox.get()

    async def send(self, frame):
        self.sent.append(s.Frame.FromString(frame))

    async def close(self):
        pass


async def _no_dial(*_, **__):
    raise Unavailable("there are no sockets here")


class _Faults(logging.Handler):
    def __init__(self):
        super().__init__()
        self.found = []

    def emit(self, record):
        self.found.append(record.getMessage())


def _frame(kind, body):
    if kind == RAW:
        return body
    service, method, routed, _ = CALLS[kind]
    frame = rpc_frame(service, method, body, source=FAR.wire)
    parcel = s.Parcel(id="p", source=FAR.wire, target=ME.id, frame=frame)
    return rpc_frame(s.LAYER_0, s.ROUTE, parcel.SerializeToString()) if routed else frame


async def _turns():
    for _ in range(8):
        await asyncio.sleep(0)


async def _apply(node, sender, kind, body):
    if kind in (HELLO, CHECK):
        await node.connector.greet(_Channel(body, None), "connectivityRequest" * (kind == CHECK), "127.0.0.1")
    elif kind == REPLY:  # To every call that the member has made.
        for frame in list(sender.sent):
            rpc = s.Rpc(headers=[{"key": "response", "value": "r"}], id=frame.rpc.id, body={"value": body})
            sender.inbox.put_nowait(s.Frame(rpc=rpc).SerializeToString())
    else:
        sender.inbox.put_nowait(_frame(kind, body))


async def feed(data):
    """Fails if the member meets an error that it does not expect, or stops delivering.

    The first byte picks what the rest is: a raw frame, a handshake, a reply, or one method's request.
    """
    received, faults, log = [], _Faults(), logging.getLogger("pombo_push.streamr")
    node = Node(PeerConfig(STREAM, node_id=ME.id, listen=("127.0.0.1", 1)), HOME, lambda _: None, member=True)
    node.connector._dialler.dial = node.connector.signalling.open = _no_dial
    member = Member(node, Delivery(PART, node.rpc, node.links), Verifier(STREAM, 8192, received.append, len))
    sender, other = (_Channel(rpc_frame(PART.delivery_service, s.BEFRIEND, b"")) for _ in range(2))
    log.addHandler(faults)
    try:
        node.links.add(SENDER, sender, private=False)
        node.links.add(OTHER, other, private=False)
        member.start()
        await _turns()
        await _apply(node, sender, data[0] % (REPLY + 1) if data else RAW, data[1:])
        other.inbox.put_nowait(GENUINE)
        await _turns()
        member.leave()
    finally:
        await node.close()
        log.removeHandler(faults)
    assert faults.found == []
    assert b"after" in received


def parse(data):
    """Every parser on the same bytes. Far quicker than `feed`, so it gets deeper."""
    received = []
    Verifier(STREAM, 8192, received.append, len).take(data)
    # The signature does not fix where the content starts or ends, so a piece of it can verify too.
    assert all(content in b"1cafter" for content in received)
    for contact in decode_all([data]):
        assert contact.address is None or not set(contact.address.host) & set("/@?#% \r\n")
    with suppress(DecodeError):
        found = {}
        merge(found, [s.Entry.FromString(data)])
        assert all(contact.id in found for contact in listed(found.values()))
        assert all(Record.decode(r.entry(), deleted=r.deleted) == r for r in found.values())
    with suppress(ConnectionError):
        bare, lines = split_description(data.decode(errors="replace"))
        assert not any(line.startswith("a=candidate") for line in bare.splitlines())
        assert all(Guard().allows(c.ip) for line in lines if (c := checked_candidate(line, Guard())))
