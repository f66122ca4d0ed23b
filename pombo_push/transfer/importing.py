"""Brings a file's registrations into the store. Doing it twice changes nothing."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from pombo_push.protocol.refusal import Reason, Refused
from pombo_push.protocol.subscription import parse_subscription
from pombo_push.protocol.tags import parse_tag
from pombo_push.providers.hosts import WebPushHosts
from pombo_push.relay.admission import check_host
from pombo_push.store.records import History, Row, Written, day_of
from pombo_push.store.registry import PAGE
from pombo_push.store.store import Store
from pombo_push.transfer.sources import SourceRow, read_rows

_IMPORTED = "imported-tokens-db"
_SLICE = 100
_SURELY_MILLISECONDS = 10**11
"""As seconds, the year 5138; as milliseconds, 1973."""


@dataclass
class ImportReport:
    added: int = 0
    known: int = 0
    """Already in the store, or earlier in the file."""
    skipped: Counter[str] = field(default_factory=Counter)

    @property
    def rows(self) -> int:
        return self.added + self.known + self.skipped.total()

    def count(self, results: list[Written]) -> None:
        self.added += results.count(Written.ADDED)
        self.known += results.count(Written.REFRESHED)
        if full := results.count(Written.FULL):
            self.skipped[Reason.FULL] += full


async def import_file(
    store: Store, path: Path, hosts: WebPushHosts, on_progress: Callable[[float], None]
) -> ImportReport:
    report, source, now = ImportReport(), read_rows(path), time.time()

    async def read_page() -> list[Row] | None:
        rows: list[Row] = []
        for count in range(0, PAGE, _SLICE):
            await asyncio.sleep(0)  # Lets the previous page's write get under way.
            if not (found := list(islice(source, _SLICE))):
                return rows if count else None
            rows += _rows(store, found, hosts, now, report)
            on_progress(found[-1].progress)
        return rows

    # Redis stores one page while we seal the next.
    page = await read_page()
    while page is not None:
        writing = asyncio.create_task(store.registry.write(page))
        try:
            page = await read_page()
        finally:
            report.count((await writing)[1])
    return report


async def import_once(
    store: Store, path: Path, hosts: WebPushHosts, on_progress: Callable[[float], None]
) -> ImportReport | None:
    """Import a Node relay's database unless this store has had it, lest removed devices come back."""
    if await store.database.call("hexists", store.database.meta, _IMPORTED):
        return None
    report = await import_file(store, path, hosts, on_progress)
    await store.database.call("hset", store.database.meta, _IMPORTED, 1)
    return report


def _rows(
    store: Store, found: list[SourceRow], hosts: WebPushHosts, now: float, report: ImportReport
) -> Iterator[Row]:
    for row in found:
        try:
            tag, subscription = parse_tag(row.tag), parse_subscription(row.push_token)
            check_host(subscription, hosts)
        except Refused as refusal:
            report.skipped[refusal.reason] += 1
            continue
        # A time that makes no sense counts as today, which can expire nobody early.
        refreshed = _day(row.updated_at, now) or day_of(now)
        history = History(_day(row.created_at, now) or refreshed, refreshed, _day(row.accepted_at, now))
        yield store.registry.row(tag, subscription, history)


def _day(moment: object, now: float) -> int:
    if not isinstance(moment, int | float) or moment <= 0:
        return 0
    return day_of(min(moment / 1000 if moment > _SURELY_MILLISECONDS else moment, now))
