"""The records that this node keeps for the network: one for each key and creator, for up to a minute."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from google.protobuf.message import DecodeError

from pombo_push.streamr import schema
from pombo_push.streamr.contact import Contact, checked_id
from pombo_push.streamr.ids import distance
from pombo_push.streamr.schema import Message

TTL_MS = 60_000
MAX_KEYS = 256
MAX_PER_KEY = 32
MAX_DATA_BYTES = 1024
_NANOS = 10**9


@dataclass(frozen=True, slots=True)
class Record:
    key: bytes
    creator: bytes
    data: bytes
    created_ns: int
    ttl_ms: int = TTL_MS
    deleted: bool = False

    @classmethod
    def listing(cls, key: bytes, contact: Contact) -> Self:
        """Says that a node is in the stream with this key."""
        data = schema.Packed(type_url=schema.type_url(schema.Descriptor), value=contact.wire)
        return cls(key, contact.id, data.SerializeToString(), time.time_ns())

    @classmethod
    def decode(cls, entry: Message, *, deleted: bool = False) -> Self:
        """From an entry or a request to store. Raises `DecodeError`."""
        if len(entry.data) > MAX_DATA_BYTES:
            raise DecodeError("the record is too long")
        # A date in the future would keep out its creator's next record.
        created = min(max(entry.created.seconds * _NANOS + entry.created.nanos, 0), time.time_ns())
        key, creator = checked_id(entry.key), checked_id(entry.creator)
        return cls(key, creator, entry.data, created, min(entry.ttl_ms, TTL_MS), deleted)

    def encode(self, message_class: type[Message], **more: object) -> Message:
        seconds, nanos = divmod(self.created_ns, _NANOS)
        created = schema.Time(seconds=seconds, nanos=nanos)
        return message_class(
            key=self.key, creator=self.creator, data=self.data, created=created, ttl_ms=self.ttl_ms, **more
        )

    def entry(self, *, stale: bool = False) -> Message:
        return self.encode(
            schema.Entry, stored={"seconds": int(time.time())}, stale=stale, deleted=self.deleted
        )

    def listed_contact(self) -> Contact | None:
        with suppress(DecodeError):
            packed = schema.Packed.FromString(self.data)
            contact = Contact.decode(packed.value)
            if packed.type_url == schema.type_url(schema.Descriptor) and contact.id == self.creator:
                return contact
        return None


def merge(found: dict[bytes, Record], entries: Iterable[Message]) -> None:
    """Gather several nodes' answers by creator: the later record wins, then the deleted one."""
    for entry in entries:
        with suppress(DecodeError):
            record = Record.decode(entry, deleted=entry.deleted)
            known = found.get(record.creator)
            if known is None and len(found) >= MAX_PER_KEY:
                continue
            if known is None or (record.created_ns, record.deleted) > (known.created_ns, known.deleted):
                found[record.creator] = record


def listed(records: Iterable[Record]) -> list[Contact]:
    return [contact for record in records if not record.deleted and (contact := record.listed_contact())]


class Records:
    def __init__(self, home: bytes, now: Callable[[], float] = time.monotonic) -> None:
        """When there are too many keys, those farthest from `home` go."""
        self._home = home
        self._now = now
        self._keys: dict[bytes, dict[bytes, tuple[Record, float]]] = {}

    def keys(self) -> list[bytes]:
        return list(self._keys)

    def get(self, key: bytes) -> list[Record]:
        now = self._now()
        alive = {creator: held for creator, held in self._keys.get(key, {}).items() if held[1] > now}
        if alive:
            self._keys[key] = alive
        else:
            self._keys.pop(key, None)
        return [record for record, _ in alive.values()]

    def put(self, record: Record) -> bool:
        """False if it is not news."""
        if any(
            r.creator == record.creator and r.created_ns >= record.created_ns for r in self.get(record.key)
        ):
            return False
        held = self._keys.setdefault(record.key, {})
        held.pop(record.creator, None)
        if len(held) >= MAX_PER_KEY:
            del held[min(held, key=lambda creator: not held[creator][0].deleted)]
        held[record.creator] = (record, self._now() + record.ttl_ms / 1000)
        if len(self._keys) > MAX_KEYS:
            now = self._now()
            expired = (k for k, v in self._keys.items() if all(until <= now for _, until in v.values()))
            del self._keys[next(expired, None) or max(self._keys, key=lambda k: distance(k, self._home))]
        return record.key in self._keys

    def mark(self, key: bytes, creator: bytes, *, deleted: bool) -> None:
        if held := self._keys.get(key, {}).get(creator):
            self._keys[key][creator] = (replace(held[0], deleted=deleted), held[1])
