"""Who a node is, and what follows from two nodes' descriptions. No I/O."""

import heapq
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from itertools import islice
from typing import Self

from google.protobuf.message import DecodeError

from pombo_push.streamr import schema
from pombo_push.streamr.config import NODE_ID_BYTES, Address
from pombo_push.streamr.ids import distance

MAX_DESCRIPTOR_BYTES = 512  # A signed one with the longest host name takes about 440.
MAX_LISTED = 32  # Honest lists have five to ten.
BATCH = 5  # How many contacts an answer holds, and how many nodes keep a record.
_RING_SIZE = 1 << 120
_PLAIN_IN_BROWSERS = re.compile(r"localhost|(?:(?:10|127)\.\d+|192\.168|172\.(?:1[6-9]|2\d|3[01]))\.\d+\.\d+")


@dataclass(frozen=True, slots=True)
class Contact:
    """A node as it describes itself. Nothing in it is authenticated."""

    id: bytes
    address: Address | None
    browser: bool
    ring_position: int
    wire: bytes

    @classmethod
    def new(cls, node_id: bytes, address: Address | None = None) -> Self:
        server = address and schema.Server(host=address.url_host, port=address.port, tls=address.tls)
        return cls.decode(schema.Descriptor(node_id=node_id, websocket=server).SerializeToString())

    @classmethod
    def decode(cls, wire: bytes) -> Self:
        """Raises `DecodeError`."""
        if len(wire) > MAX_DESCRIPTOR_BYTES:
            raise DecodeError("the descriptor is too long")
        descriptor = schema.Descriptor.FromString(wire)
        node_id, server = checked_id(descriptor.node_id), descriptor.websocket
        address = Address(server.host.strip("[]"), server.port, server.tls)
        ring = descriptor.region << 88 | descriptor.ip << 56 | int.from_bytes(node_id[-7:])
        return cls(node_id, address if address.well_formed else None, descriptor.browser, ring, wire)


def checked_id(value: bytes) -> bytes:
    """A node id or a key of the store, which share one space."""
    if len(value) != NODE_ID_BYTES:
        raise DecodeError("an id has the wrong length")
    return value


def decode_all(wires: Iterable[bytes]) -> list[Contact]:
    """One bad descriptor does not spoil a list, which its sender may only have passed on."""
    contacts = []
    for wire in islice(wires, MAX_LISTED):
        with suppress(DecodeError):
            contacts.append(Contact.decode(wire))
    return contacts


def closest(contacts: Iterable[Contact], target: bytes, count: int = BATCH) -> list[Contact]:
    return heapq.nsmallest(count, contacts, key=lambda contact: distance(contact.id, target))


def ring_sides(contacts: Iterable[Contact], target: bytes) -> tuple[list[Contact], list[Contact]]:
    """The nearest before and after a position on the ring, which orders nodes by region and address."""
    position = int.from_bytes(target[:15])
    around = sorted(contacts, key=lambda contact: (contact.ring_position - position) % _RING_SIZE)
    return around[::-1][:BATCH], around[:BATCH]


class Way(Enum):
    DIAL = "dial"
    BE_DIALLED = "be dialled"
    WEBRTC = "WebRTC"


def way_to(other: Contact, me: Contact) -> Way:
    if other.address:
        return Way.DIAL
    if me.address and (not other.browser or me.address.tls or _PLAIN_IN_BROWSERS.fullmatch(me.address.host)):
        return Way.BE_DIALLED
    return Way.WEBRTC
