"""The space that node ids and streams' keys share, and where in it we put ourselves. Cheap to import."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass

from pombo_push.streamr.config import NODE_ID_BYTES, PUBLIC_ENTRY_POINTS, EntryPoint

SHARED_PREFIX_BYTES = 4
MAX_COURTED_ENTRY_POINTS = 6  # Each doubles the draws that an id takes.


@dataclass(frozen=True, slots=True)
class StreamPart:
    """Partition 0 of a stream, and the names that the network derives from it."""

    stream_id: str

    @property
    def id(self) -> str:
        return f"{self.stream_id}#0"

    @property
    def key(self) -> bytes:
        return hashlib.sha1(self.id.encode(), usedforsecurity=False).digest()

    @property
    def discovery_service(self) -> str:
        return f"layer1::{self.id}"

    @property
    def delivery_service(self) -> str:
        return f"stream-part-delivery-{self.id}"


def distance(a: bytes, b: bytes) -> int:
    return int.from_bytes(a) ^ int.from_bytes(b)


def is_offerer(ours: bytes, theirs: bytes) -> bool:
    """The tie-break that both sides compute: the offerer starts WebRTC, and its dial beats the other's."""

    def rank(first: bytes, second: bytes) -> int:
        digest = hashlib.md5(f"{first.hex()},{second.hex()}".encode(), usedforsecurity=False).digest()
        return int.from_bytes(digest[:4], "little", signed=True)

    return rank(ours, theirs) < rank(theirs, ours)


def is_beside(node_id: bytes, key: bytes) -> bool:
    return node_id[:SHARED_PREFIX_BYTES] == key[:SHARED_PREFIX_BYTES]


def _draw(seed: bytes, prefix: bytes, entry_points: Sequence[EntryPoint]) -> bytes:
    """An id that wins the tie-break against each entry point.

    An official node that still holds a dead link to us then replaces it with our new one. Otherwise it
    would refuse us until TCP gave up on the old.
    """
    while True:
        seed = hashlib.sha256(seed).digest()
        node_id = (prefix + seed)[:NODE_ID_BYTES]
        if all(is_offerer(node_id, entry.node_id) for entry in entry_points[:MAX_COURTED_ENTRY_POINTS]):
            return node_id


def fresh_node_id(part: StreamPart, entry_points: Sequence[EntryPoint], *, member: bool) -> bytes:
    """A member sits beside its stream's key, where every newcomer's search ends; anyone else, far from it."""
    far = bytes([part.key[0] ^ (0x80 | os.urandom(1)[0])])
    return _draw(os.urandom(32), part.key[:SHARED_PREFIX_BYTES] if member else far, entry_points)


def lasting_node_id(seed: bytes, stream_id: str) -> bytes:
    """For a member that others name as an entry point: as well placed as a fresh id, but always the same."""
    return _draw(seed, StreamPart(stream_id).key[:SHARED_PREFIX_BYTES], PUBLIC_ENTRY_POINTS)
