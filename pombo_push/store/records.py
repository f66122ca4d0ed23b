"""How a device is stored: on which shelf, and in which bytes.

A record is a header in clear, which Redis's scripts update without a key, then the sealed subscription:

    created day | refreshed day | accepted day | strikes | suspended until | nonce, ciphertext, tag
    2 bytes       2               2 (0: never)   1         4 (Unix seconds)
"""

import struct
import zlib
from enum import StrEnum
from typing import NamedTuple, NewType

import msgspec

from pombo_push.protocol.subscription import ApnsToken, Subscription, WebPushSubscription
from pombo_push.protocol.tags import Tag

HEADER = struct.Struct(">HHHBI")
DAY_SECONDS = 24 * 60 * 60

Service = NewType("Service", str)
"""A family such as `fcm`, or a family and a bucket such as `edge.3`. Each has its own queue of work."""

FAMILIES = ("fcm", "apns", "chrome", "firefox", "safari", "edge", "other")

_MAIN_HOSTS = {
    "fcm.googleapis.com": "chrome",
    "updates.push.services.mozilla.com": "firefox",
    "web.push.apple.com": "safari",
}
# Strangers can invent hosts under these suffixes, or anywhere with WEBPUSH_HOSTS=*. Buckets keep such
# origins away from the main hosts, and mostly from each other, while the number of queues stays bounded.
_SUFFIXES = (
    (".notify.windows.com", "edge", 16),
    (".push.apple.com", "safari", 1),
    (".google.com", "chrome", 1),
    (".mozaws.net", "firefox", 1),
    ("", "other", 256),
)


def service_of(subscription: Subscription) -> Service:
    if not isinstance(subscription, WebPushSubscription):
        return Service("apns" if isinstance(subscription, ApnsToken) else "fcm")
    authority = subscription.authority
    if authority in _MAIN_HOSTS:
        return Service(_MAIN_HOSTS[authority])
    family, buckets = next((name, count) for suffix, name, count in _SUFFIXES if authority.endswith(suffix))
    return Service(f"{family}.{zlib.crc32(authority.encode()) % buckets}")


def family_of(service: Service) -> str:
    return service.partition(".")[0]


def day_of(seconds: float) -> int:
    return int(seconds // DAY_SECONDS)


class Shelf(NamedTuple):
    """One tag's devices at one service: one Redis hash."""

    tag: Tag
    service: Service

    @classmethod
    def named(cls, name: bytes) -> "Shelf":
        tag, service = name.decode().split(":")
        return cls(Tag(tag), Service(service))

    @property
    def name(self) -> str:
        return f"{self.tag}:{self.service}"


class History(NamedTuple):
    """The header. Days count from 1970."""

    created: int
    refreshed: int
    accepted: int = 0
    strikes: int = 0
    suspended_until: int = 0

    @classmethod
    def of(cls, record: bytes) -> "History":
        return cls._make(HEADER.unpack_from(record))

    @property
    def last_alive(self) -> int:
        # Web apps rarely register again, so an accepted push counts as much as a refresh.
        return max(self.refreshed, self.accepted)

    def state(self, now: float) -> str:
        if self.suspended_until > now:
            return "suspended"
        return "failing" if self.strikes else "accepting" if self.accepted else "new"


class Device(msgspec.Struct, frozen=True, gc=False):
    """A record as read. The header's fields are decoded on demand, since most pushes need none."""

    id: bytes
    record: bytes
    subscription: Subscription
    attempts: int = 0
    """Pushes already made for the wake that this device is owed."""

    @property
    def history(self) -> History:
        return History.of(self.record)

    @property
    def proven(self) -> bool:
        """It has accepted a push."""
        return self.record[4:6] != b"\0\0"

    @property
    def has_strikes(self) -> bool:
        return self.record[6] != 0

    @property
    def short_id(self) -> str:
        """What commands and routes show in place of a token."""
        return self.id[:6].hex()


STANDING = slice(4, HEADER.size)
"""The accepted day, strikes and suspension: all that a push can change."""


def good_standing(day: int) -> bytes:
    """`record[STANDING]` of a device that accepted its last push, on that day."""
    return HEADER.pack(0, 0, day, 0, 0)[STANDING]


class Row(msgspec.Struct, frozen=True, gc=False):
    """A device to write, or with an empty `record`, to remove."""

    shelf: Shelf
    id: bytes
    record: bytes
    fingerprint: bytes = b""
    """Of the stream message that asked for this; empty for an import."""
    masked_time: int = 0


class Written(StrEnum):
    """What became of a row, as the script spells it."""

    ADDED = "a"
    REFRESHED = "r"
    REMOVED = "x"
    ABSENT = "0"
    DUPLICATE = "d"
    STALE = "s"
    FULL = "f"
