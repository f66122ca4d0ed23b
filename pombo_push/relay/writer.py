"""Holds accepted messages and writes them to Redis in batches, through any outage."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from pombo_push.errors import ConfigError, PomboError, Unavailable
from pombo_push.protocol.messages import Action
from pombo_push.protocol.refusal import Reason
from pombo_push.protocol.tags import Tag
from pombo_push.relay.activity import Activity
from pombo_push.relay.held import Held, HeldRow, HeldWake, Journal, Lanes, Tally
from pombo_push.store.records import Row, Written
from pombo_push.store.registry import PAGE, Mark
from pombo_push.store.schedule import LaneWakes, Woke, Woken
from pombo_push.store.store import Store

WAKE = "wake"
ACCEPTED_OUTCOMES = (WAKE, *Action)

_PROBE_SECONDS = 1.0
"""An idle relay still writes this often, to learn that Redis is away, full, or has lost data."""
_RETRY_SECONDS = 0.2
_GATHER_SECONDS = 0.001
_MOST_GATHER_SECONDS = 0.02
"""After a write we pause for each message in it. One write costs as much as two wakes, so under load it
pays to gather many, and a lone message is never kept waiting."""
_STORE_SECONDS = 8.0

_ROW_REFUSALS = {Written.DUPLICATE: Reason.DUPLICATE, Written.STALE: Reason.STALE, Written.FULL: Reason.FULL}
_WAKE_EVENTS = {Woke.MERGED: "wake_deferred", Woke.NO_DEVICES: "wake_no_devices"}


class Writer:
    def __init__(
        self,
        name: str,
        store: Store,
        activity: Activity,
        on_woken: Callable[[Woken], None],
    ) -> None:
        self.problem: str | None = "Redis has not answered yet"
        self.last_round = time.monotonic()
        self._store = store
        self._activity = activity
        self._on_woken = on_woken
        self._held = Held()
        self._journal = Journal()
        self._mark = Mark(name)
        self._ever_wrote = False
        self._arrivals = 0
        self._arrived = asyncio.Event()
        self._writing = asyncio.Lock()

    @property
    def idle(self) -> bool:
        return not self._held and not self._writing.locked()

    @property
    def held_rows(self) -> int:
        return self._held.row_count

    def add_wake(self, tag: Tag, wake: HeldWake) -> None:
        if merged := self._held.add_wake(tag, wake, time.monotonic()):
            self._count_wake(merged, Woke.MERGED)
        self._note_arrival()

    def add_row(self, row: Row, tally: Tally | None) -> None:
        if not self._held.add_row(HeldRow(row, tally)):
            self.refuse(tally, Reason.FULL)
        self._note_arrival()

    def _note_arrival(self) -> None:
        self._arrivals += 1
        self._arrived.set()

    async def run(self) -> None:
        while True:
            self._arrived.clear()
            pause, self._arrivals = min(self._arrivals * _GATHER_SECONDS, _MOST_GATHER_SECONDS), 0
            self.last_round = time.monotonic()
            with suppress(Unavailable):
                await self.flush()
            await asyncio.sleep(_RETRY_SECONDS if self.problem else pause)
            if not self.problem and not self._held:
                self._journal.forget_old(self.last_round)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_PROBE_SECONDS):
                        await self._arrived.wait()

    async def flush(self) -> None:
        """Write what is held now. Raises `Unavailable`, or `ConfigError` if Redis has never let us in."""
        try:
            async with asyncio.timeout(_STORE_SECONDS):
                await self._writing.acquire()
        except TimeoutError:
            raise Unavailable(self.problem or "Redis is slow") from None
        try:
            await self._write_held()
        except PomboError as error:
            if isinstance(error, ConfigError) and not self._ever_wrote:
                raise
            if str(error) != self.problem:
                self._activity.event("db_error", str(error))
                self._activity.warn(f"{error}; holding wakes and registrations")
            self.problem = str(error)
            raise Unavailable(self.problem) from None
        finally:
            self._writing.release()
        self.problem = None

    async def _write_held(self) -> None:
        # Rows go first, so that a wake finds every device that registered before it.
        lanes, rows_left = self._held.take_lanes(), self._held.row_count
        probe = not rows_left
        try:
            while rows_left:
                rows_left -= await self._write_rows(min(rows_left, PAGE))
            if lanes or probe:
                await self._write_wakes(lanes)
        except BaseException:
            for merged in self._held.put_back(lanes):
                self._count_wake(merged, Woke.MERGED)
            raise

    async def _write_rows(self, count: int) -> int:
        page = self._held.first_rows(count)
        rows = [held.row for held in page]
        found, results = await self._store.registry.write(rows, self._next_mark())
        self._held.drop_rows(count)
        self._journal.note_rows(self._mark.number, time.monotonic(), rows)
        self._check_mark(found)
        for held, result in zip(page, results, strict=True):
            if not held.repeat:
                self._count_row(held, result)
        return count

    async def _write_wakes(self, lanes: Lanes) -> None:
        now = time.monotonic()
        batch = [
            LaneWakes(tag, lane, int((now - held.since) * 1000), [wake[:2] for wake in held.wakes])
            for (tag, lane), held in lanes.items()
        ]
        woken = await self._store.schedule.wake(batch, self._next_mark())
        self._journal.note_wakes(self._mark.number, now, lanes)
        self._check_mark(woken.mark)
        self._on_woken(woken)
        for wake, result in zip(
            (w for held in lanes.values() for w in held.wakes), woken.results, strict=True
        ):
            self._count_wake(wake, result)

    def _next_mark(self) -> Mark:
        self._mark = self._mark._replace(number=self._mark.number + 1)
        return self._mark

    def _check_mark(self, found: int) -> None:
        self._ever_wrote, lost = True, found < self._mark.acknowledged
        if lost:
            self._activity.event("db_error", "Redis lost recent writes")
            self._activity.warn("Redis lost recent writes; repeating them")
            self._journal.replay(found, self._held)
            self._arrived.set()
        self._mark = self._mark._replace(acknowledged=found if lost else self._mark.number)

    def _count_row(self, held: HeldRow, result: Written) -> None:
        if result in _ROW_REFUSALS:
            self.refuse(held.tally, _ROW_REFUSALS[result])
            return
        action = Action.REGISTER if held.row.record else Action.UNREGISTER
        self._accept(held.tally, action)
        self._activity.event(action)

    def _count_wake(self, wake: HeldWake, result: Woke) -> None:
        if wake.repeat:
            return
        if result is Woke.DUPLICATE:
            self.refuse(wake.tally, Reason.DUPLICATE)
            return
        self._accept(wake.tally, WAKE)
        self._activity.wakes[result.name.lower()] += 1
        if result in _WAKE_EVENTS:
            self._activity.event(_WAKE_EVENTS[result])

    def _accept(self, tally: Tally | None, outcome: str) -> None:
        self._activity.messages[outcome] += 1
        if tally is not None:
            tally[outcome] += 1

    def refuse(self, tally: Tally | None, reason: Reason, explanation: str | None = None) -> None:
        self._activity.refused(reason, explanation)
        if tally is not None:
            tally[reason] += 1
