"""Messages that are accepted but not yet safe in Redis, in bounded memory. No I/O, no clock."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from pombo_push.protocol.messages import ChannelType, Lane
from pombo_push.protocol.tags import Tag
from pombo_push.store.records import Row

MAX_ROWS = 100_000
MAX_ROW_BYTES = 64 * 2**20
WAKES_PER_LANE = 64
"""Enough to tell duplicates apart in any honest burst. Older wakes merge without that test."""
JOURNAL_ROWS = 10_000
JOURNAL_SECONDS = 120
"""Well past the time in which a Redis that is being replaced still accepts writes."""

Tally = Counter[str]
"""The outcomes of one caller's messages."""


class HeldRow(NamedTuple):
    row: Row
    tally: Tally | None = None
    repeat: bool = False
    """Written and counted before; Redis lost it."""


class HeldWake(NamedTuple):
    fingerprint: bytes
    channel_type: ChannelType
    tally: Tally | None = None
    repeat: bool = False


@dataclass
class HeldLane:
    since: float
    wakes: deque[HeldWake] = field(default_factory=deque)


Lanes = dict[tuple[Tag, Lane], HeldLane]


class Held:
    def __init__(self) -> None:
        self._rows: deque[HeldRow] = deque()
        self._row_bytes = 0
        self._lanes: Lanes = {}

    def __bool__(self) -> bool:
        return bool(self._rows or self._lanes)

    @property
    def row_count(self) -> int:
        return len(self._rows)

    def add_row(self, held: HeldRow) -> bool:
        if len(self._rows) >= MAX_ROWS or self._row_bytes >= MAX_ROW_BYTES:
            return False
        self._rows.append(held)
        self._row_bytes += len(held.row.record)
        return True

    def first_rows(self, limit: int) -> list[HeldRow]:
        return list(islice(self._rows, limit))

    def drop_rows(self, count: int) -> None:
        self._row_bytes -= sum(len(self._rows.popleft().row.record) for _ in range(count))

    def add_wake(self, tag: Tag, wake: HeldWake, now: float) -> HeldWake | None:
        """Returns the wake that had to merge into the next to make room, if any."""
        key = (tag, wake.channel_type.lane)
        lane = self._lanes.get(key) or self._lanes.setdefault(key, HeldLane(now))
        lane.wakes.append(wake)
        if len(lane.wakes) <= WAKES_PER_LANE:
            return None
        merged = lane.wakes.popleft()
        # The next may turn out to be a duplicate, but it now stands for a wake that perhaps was not.
        lane.wakes[0] = lane.wakes[0]._replace(fingerprint=b"")
        return merged

    def take_lanes(self) -> Lanes:
        lanes, self._lanes = self._lanes, {}
        return lanes

    def put_back(self, lanes: Lanes) -> list[HeldWake]:
        """Return lanes that could not be written, ahead of what came since. Returns the wakes merged."""
        later, self._lanes = self._lanes, lanes
        merged = (
            self.add_wake(tag, wake, lane.since) for (tag, _), lane in later.items() for wake in lane.wakes
        )
        return [wake for wake in merged if wake is not None]


class Journal:
    """Our recent writes. Replication is asynchronous, so a failover can lose what Redis acknowledged."""

    def __init__(self) -> None:
        self._rows: deque[tuple[int, float, Row]] = deque(maxlen=JOURNAL_ROWS)
        self._wakes: dict[tuple[Tag, Lane], tuple[int, float, ChannelType]] = {}

    def note_rows(self, number: int, now: float, rows: Iterable[Row]) -> None:
        self._rows.extend((number, now, row) for row in rows)

    def note_wakes(self, number: int, now: float, lanes: Lanes) -> None:
        for key, lane in lanes.items():
            self._wakes[key] = (number, now, lane.wakes[-1].channel_type)

    def replay(self, after: int, held: Held) -> None:
        """Hold again what was written after write number `after`."""
        for number, _, row in self._rows:
            if number > after:
                held.add_row(HeldRow(row, repeat=True))
        lost = {
            key: HeldLane(time, deque([HeldWake(b"", channel_type, repeat=True)]))
            for key, (number, time, channel_type) in self._wakes.items()
            if number > after
        }
        held.put_back(lost)

    def forget_old(self, now: float) -> None:
        while self._rows and now - self._rows[0][1] > JOURNAL_SECONDS:
            self._rows.popleft()
        self._wakes = {key: wake for key, wake in self._wakes.items() if now - wake[1] <= JOURNAL_SECONDS}
