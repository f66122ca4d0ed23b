"""The mapping from tag to device."""

from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from pombo_push.protocol.subscription import Subscription
from pombo_push.protocol.tags import Tag
from pombo_push.store.database import FORMAT, Argument, Database
from pombo_push.store.keyring import Keyring
from pombo_push.store.records import HEADER, Device, History, Row, Shelf, Written, service_of

PAGE = 500
"""Devices read or written in one command: a few milliseconds of our loop, and of Redis's."""


class Mark(NamedTuple):
    """A relay's number for one write. Redis answers with the last number that it knows of."""

    relay: str
    number: int = 0
    acknowledged: int = 0


NO_MARK = Mark("")
_NO_LIMIT = 2**53


class Page(NamedTuple):
    devices: list[Device]
    cursor: int
    """0 after the last page."""
    damaged: int


def open_page(keyring: Keyring, records: dict[bytes, bytes], cursor: int) -> Page:
    unseal, start = keyring.open, HEADER.size
    devices = [
        Device(device_id, record, subscription)
        for device_id, record in records.items()
        if (subscription := unseal(device_id, record, start)) is not None
    ]
    return Page(devices, cursor, len(records) - len(devices))


class Registry:
    def __init__(self, database: Database, keyring: Keyring, capacity: int) -> None:
        self._database = database
        self._keyring = keyring
        self._capacity = capacity

    def row(
        self,
        tag: Tag,
        subscription: Subscription,
        history: History | None,
        fingerprint: bytes = b"",
        time_ms: int = 0,
    ) -> Row:
        """A row that stores the device with `history`, or with None, removes it."""
        device_id = self._keyring.device_id(tag, subscription)
        record = HEADER.pack(*history) + self._keyring.seal(device_id, subscription) if history else b""
        masked_time = self._keyring.masked_time(device_id, time_ms) if time_ms else 0
        return Row(Shelf(tag, service_of(subscription)), device_id, record, fingerprint, masked_time)

    async def write(self, rows: Sequence[Row], mark: Mark = NO_MARK) -> tuple[int, list[Written]]:
        """Apply up to a page of rows in order. Returns the mark found, and what became of each row."""
        found, letters = await self._database.run("write", FORMAT, *mark, self._capacity, *_arguments(rows))
        return found, [Written(letter) for letter in letters.decode()]

    async def stage(self, rows: Sequence[Row]) -> None:
        """Write under a key that the store does not have yet, whatever the capacity."""
        await self._database.run("write", "", *NO_MARK, _NO_LIMIT, *_arguments(rows))

    async def counts(self, tag: Tag | None = None) -> dict[Shelf, int]:
        """The number of devices on each shelf that has any, in order of tag."""
        counts = await self._database.call("hgetall", self._database.keyed + "counts")
        shelves = ((Shelf.named(name), int(count)) for name, count in sorted(counts.items()))
        return {shelf: count for shelf, count in shelves if tag in (None, shelf.tag)}

    async def page(self, shelf: Shelf, cursor: int, size: int = PAGE) -> Page:
        """From cursor 0 round to 0 again, every device that stayed on the shelf is in some page."""
        key = f"{self._database.keyed}devices:{shelf.name}"
        cursor, records = await self._database.call("hscan", key, cursor, count=size)
        return open_page(self._keyring, records, cursor)

    async def pages(self, shelf: Shelf) -> AsyncIterator[list[Device]]:
        cursor = 0
        while True:
            devices, cursor, _ = await self.page(shelf, cursor)
            yield devices
            if not cursor:
                return

    async def walk(self, tag: Tag | None = None) -> AsyncIterator[tuple[Shelf, list[Device]]]:
        """Every device, or one tag's, a page at a time and in order of tag."""
        for shelf in await self.counts(tag):
            async for devices in self.pages(shelf):
                yield shelf, devices

    async def remove(self, shelf: Shelf, devices: Sequence[Device], *, if_unchanged: bool = False) -> int:
        header_size = HEADER.size if if_unchanged else 0
        pairs = (part for device in devices for part in (device.id, device.record[:header_size]))
        return int(await self._database.run("remove", shelf.name, *pairs)) if devices else 0

    async def remove_tag(self, tag: Tag) -> int:
        removed = 0
        async for shelf, devices in self.walk(tag):
            removed += await self.remove(shelf, devices)
        return removed

    async def expire(self, before_day: int, *, preview: bool = False) -> AsyncIterator[int]:
        """Remove the devices with no sign of life since `before_day`, yielding the count of each page."""
        # Each shelf's oldest day is known, so a pass with nothing to remove reads no device.
        oldest = self._database.keyed + "oldest"
        for name in await self._database.call("zrangebyscore", oldest, "-inf", f"({before_day}"):
            shelf, survivors = Shelf.named(name), set()
            async for devices in self.pages(shelf):
                days = [device.history.last_alive for device in devices]
                survivors |= {day for day in days if day >= before_day}
                expired = [device for device, day in zip(devices, days, strict=True) if day < before_day]
                yield len(expired) if preview else await self.remove(shelf, expired, if_unchanged=True)
            if not preview:
                await self._database.call("zadd", oldest, {name: min(survivors, default=before_day)}, xx=True)


def _arguments(rows: Sequence[Row]) -> list[Argument]:
    arguments: list[Argument] = []
    for row in rows:
        arguments += (row.shelf.name, row.id, row.record, row.fingerprint, row.masked_time)
    return arguments
