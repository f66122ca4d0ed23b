"""What routes and commands report, under the Node relay's field names."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, AsyncIterator
from datetime import UTC, datetime
from functools import lru_cache
from itertools import groupby
from typing import Any

import msgspec

from pombo_push.identity import Identity
from pombo_push.protocol.tags import Tag
from pombo_push.store.records import DAY_SECONDS, Device, History, Shelf, family_of
from pombo_push.store.registry import PAGE
from pombo_push.store.store import Store


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


@lru_cache(maxsize=4096)
def _iso_day(day: int) -> str:
    return iso_time(day * DAY_SECONDS)


async def stats(store: Store, identity: Identity) -> dict[str, Any]:
    by_tag, by_service = Counter[str](), Counter[str]()
    for shelf, count in (await store.registry.counts()).items():
        by_tag[shelf.tag] += count
        by_service[family_of(shelf.service)] += count
    return {
        "registrations": by_tag.total(),
        "pushesToday": await store.schedule.fan_outs_today(),
        "byTag": [{"tag": tag, "count": count} for tag, count in by_tag.most_common()],
        "byService": dict(by_service.most_common()),
        "relayAddress": identity.address,
        "stream": identity.stream_id,
    }


class Listed(msgspec.Struct, frozen=True, gc=False):
    id: int
    tag: Tag
    token: str
    """The service and a short id, never the token itself."""
    created: str
    updated: str
    state: str


def token_name(shelf: Shelf, device: Device) -> str:
    return f"{family_of(shelf.service)}:{device.short_id}"


def listed(shelf: Shelf, device: Device, now: float) -> Listed:
    history = History.of(device.record)
    created, updated = _iso_day(history.created), _iso_day(history.refreshed)
    return Listed(
        int(device.short_id, 16), shelf.tag, token_name(shelf, device), created, updated, history.state(now)
    )


async def listing(store: Store, tag: Tag | None, now: float) -> AsyncIterator[list[Listed]]:
    """Pages of rows by tag, newest first. One tag's rows are in memory at a time."""
    for _, shelves in groupby(await store.registry.counts(tag), key=lambda shelf: shelf.tag):
        # Filing by day orders the rows without one long sort that would hold the loop.
        by_day: defaultdict[str, list[Listed]] = defaultdict(list)
        for shelf in shelves:
            async for devices in store.registry.pages(shelf):
                for device in devices:
                    row = listed(shelf, device, now)
                    by_day[row.created].append(row)
        rows = [row for day in sorted(by_day, reverse=True) for row in by_day[day]]
        for start in range(0, len(rows), PAGE):
            yield rows[start : start + PAGE]
            await asyncio.sleep(0)


async def listing_json(store: Store, tag: Tag | None, now: float) -> AsyncGenerator[bytes]:
    """The listing as one JSON object, in pieces. The first piece comes only once Redis has answered."""
    opening, count = b'{"tag":"%b","registrations":[' % (tag or "all").encode(), 0
    async for rows in listing(store, tag, now):
        yield (b"," if count else opening) + msgspec.json.encode(rows)[1:-1]
        count += len(rows)
    yield (b"" if count else opening) + b'],"count":%d}' % count
