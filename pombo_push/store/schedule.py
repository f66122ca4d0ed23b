"""Lanes, fan-outs and retries, kept in Redis so that they survive a crash and relays can share them.

A wake becomes one job for each service that has devices under its tag. Each service has a stream of
jobs, read by one consumer group. The scripts in `lua/` hold the rules.
"""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from pombo_push.errors import Unavailable
from pombo_push.protocol.messages import ChannelType, Lane, Payload
from pombo_push.protocol.tags import Tag
from pombo_push.store.database import FORMAT, Argument, Database
from pombo_push.store.keyring import ID_BYTES, Keyring
from pombo_push.store.records import HEADER, Device, History, Service, Shelf, good_standing
from pombo_push.store.registry import NO_MARK, Mark, Page, open_page

LEASE_SECONDS = 10.0
"""A relay that has not ticked for this long is dead, and the others take over its jobs."""
_GROUP = "relays"
_NONCE = slice(HEADER.size, HEADER.size + 12)
_PENALTY = slice(6, HEADER.size)


class LaneWakes(NamedTuple):
    """Wakes of one lane, oldest first, as (fingerprint, channel type). No fingerprint: never a duplicate."""

    tag: Tag
    lane: Lane
    age_ms: int
    wakes: Sequence[tuple[bytes, ChannelType]]


class Woke(StrEnum):
    """What became of a wake, as the script spells it."""

    FAN_OUT = "w"
    MERGED = "m"
    NO_DEVICES = "e"
    DUPLICATE = "d"


class Woken(NamedTuple):
    mark: int
    results: list[Woke]
    services: list[Service]
    waits: bool
    """A job is now waiting for its lane to be quiet."""


class Job(NamedTuple):
    """One shelf to wake in one lane, and our hold on it: a stream entry, or none for retries."""

    shelf: Shelf
    lane: Lane
    entry: str = ""

    @classmethod
    def named(cls, name: bytes, entry: str = "") -> "Job":
        shelf, _, lane = name.rpartition(b":")
        return cls(Shelf.named(shelf), Lane(lane.decode()), entry)

    @property
    def name(self) -> str:
        return f"{self.shelf.name}:{self.lane}"


class Begun(NamedTuple):
    channel_type: ChannelType
    age: float
    """Of the oldest wake that the fan-out answers."""
    only_page: Page | None
    """The whole shelf, if it is small."""


class Tick(NamedTuple):
    next_due: float | None
    """Seconds until a waiting job or a retry is due."""
    services: list[Service]
    retrying: list[Service]


class Backlog(NamedTuple):
    age: float
    """Of the oldest wake whose fan-out has not begun."""
    pending: int
    running: int
    retries: int
    relays: int
    registrations: int


@dataclass
class Settlement:
    """What the pushes of one page change in the store."""

    accepted: list[Device] = field(default_factory=list)
    """Only those whose record does not say so yet."""
    retries: list[tuple[Device, float, int]] = field(default_factory=list)
    """With the delay in seconds, and the attempts made."""
    strikes: list[tuple[Device, History]] = field(default_factory=list)
    removals: list[tuple[Device, int | None]] = field(default_factory=list)
    """With the time in ms after which a registration saves the device."""

    def __bool__(self) -> bool:
        return bool(self.accepted or self.retries or self.strikes or self.removals)


class Schedule:
    def __init__(self, database: Database, keyring: Keyring) -> None:
        self._database = database
        self._keyring = keyring
        self.lease = LEASE_SECONDS

    async def wake(self, lanes: Iterable[LaneWakes], mark: Mark = NO_MARK) -> Woken:
        arguments: list[Argument] = []
        for tag, lane, age_ms, wakes in lanes:
            arguments += (tag, lane, age_ms, len(wakes))
            for wake in wakes:
                arguments += wake
        found, letters, services, waits = await self._database.run("wake", FORMAT, *mark, *arguments)
        return Woken(found, [Woke(letter) for letter in letters.decode()], _services(services), bool(waits))

    async def next_job(self, service: Service, relay: str, wait: float) -> Job | None:
        """Take the service's oldest job that no relay has, waiting up to `wait` seconds for one."""
        stream, call = f"{self._database.root}jobs:{service}", self._database.call
        try:
            reply = await call("xreadgroup", _GROUP, relay, {stream: ">"}, 1, _ms(wait), wait=wait)
        except Unavailable as error:
            if "NOGROUP" not in str(error.__cause__) and "requires the key to exist" not in str(
                error.__cause__
            ):
                raise
            await self._database.run("open_stream", service)
            return None
        if not reply:
            return None
        entry, fields = reply[0][1][0]
        return Job.named(fields[b"job"], entry=entry.decode())

    async def begin(self, job: Job, interval: float) -> Begun | None:
        """Start the fan-out: later wakes make a new job."""
        reply = await self._database.run("begin", job.name, job.entry, _ms(interval))
        if not reply:
            return None
        channel_type, age_ms, few = reply
        page = open_page(self._keyring, dict(zip(few[::2], few[1::2], strict=True)), 0) if few else None
        return Begun(ChannelType(channel_type.decode()), age_ms / 1000, page)

    async def finish(self, job: Job) -> None:
        await self._database.run("finish", job.name, job.entry)

    async def tick(self, relay: str, held: Iterable[Job]) -> Tick:
        """Renew our hold on `held`, take back the jobs that nobody renews, and release what is due."""
        holds = (part for job in held for part in (job.shelf.service, job.entry))
        due, services, retrying = await self._database.run("tick", relay, _ms(self.lease), *holds)
        return Tick(due / 1000 if due >= 0 else None, _services(services), _services(retrying))

    async def leave(self, relay: str) -> None:
        """Hand back every job that the relay still has."""
        await self._database.run("leave", relay)

    async def take_retries(self, service: Service, limit: int) -> tuple[Job, Payload, list[Device]] | None:
        reply = await self._database.run("take_retries", service, limit, _ms(self.lease))
        if not reply:
            return None
        name, wake, *rest = reply
        job = Job.named(name)
        channel_type, timestamp = wake.decode().split()
        devices = [
            Device(device_id, record, subscription, attempts)
            for device_id, record, attempts in zip(rest[::3], rest[1::3], rest[2::3], strict=True)
            if (subscription := self._keyring.open(device_id, record, HEADER.size)) is not None
        ]
        return job, Payload(job.shelf.tag, ChannelType(channel_type), int(timestamp)), devices

    async def renew_retries(self, job: Job, payload: Payload, devices: Sequence[Device]) -> None:
        """Keep what `take_retries` gave us from falling due again, for another lease."""
        ids = (device.id for device in devices)
        await self._database.run("renew_retries", job.name, _wake_of(payload), _ms(self.lease), *ids)

    async def settle(
        self, job: Job, payload: Payload, page: Sequence[Device], changes: Settlement, today: int
    ) -> int:
        """Store a page's results. Returns the number of devices removed."""
        if not changes and job.entry:
            return 0
        arguments: list[Argument] = []
        for device, delay, attempts in changes.retries:
            arguments += ("retry", device.id, _ms(delay), attempts)
        for device, history in changes.strikes:
            arguments += ("strike", device.id, device.record[_NONCE], HEADER.pack(*history)[_PENALTY])
        for device, gone_at_ms in changes.removals:
            saved_after = self._keyring.masked_time(device.id, gone_at_ms) if gone_at_ms else 0
            arguments += ("remove", device.id, device.record[_NONCE], saved_after)
        done = (
            set()
            if job.entry
            else {device.id for device in page} - {retry[0].id for retry in changes.retries}
        )
        removed = await self._database.run(
            "settle",
            *(job.name, _wake_of(payload), job.entry),
            *(
                ID_BYTES,
                good_standing(today),
                b"".join(device.id for device in changes.accepted),
                b"".join(done),
            ),
            *arguments,
        )
        return int(removed)

    async def fan_outs_today(self) -> int:
        """Fan-outs in this hour and the 23 before it, by all relays."""
        hour = int(time.time() // 3600)
        keys = [f"{self._database.root}fan-outs:{hour - back}" for back in range(24)]
        return sum(int(count or 0) for count in await self._database.call("mget", keys))

    async def backlog(self) -> Backlog:
        age_ms, *counts = await self._database.run("backlog", _ms(self.lease))
        return Backlog(age_ms / 1000, *counts)


def _wake_of(payload: Payload) -> str:
    return f"{payload.channel_type} {payload.timestamp}"


def _ms(seconds: float) -> int:
    return round(seconds * 1000)


def _services(names: Iterable[bytes]) -> list[Service]:
    return [Service(name.decode()) for name in names]
