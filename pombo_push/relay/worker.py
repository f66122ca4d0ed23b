"""Takes one service's fan-outs and retries from Redis. Each service has its own, so none delays another.

When Redis fails, a worker just lets go: an unfinished job stays in Redis, and the next tick takes it back.
"""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress

from pombo_push.errors import PomboError
from pombo_push.protocol.messages import Payload
from pombo_push.relay.delivery import Delivery, FanOut, Wiring
from pombo_push.relay.window import Load
from pombo_push.store.records import Device, Service, family_of
from pombo_push.store.registry import Page
from pombo_push.store.schedule import Job

_READING_AT_ONCE = 4
"""Fan-outs whose pages interleave, so that a small tag does not wait for a huge one."""
_WAIT_SECONDS = 2.0
_PAUSE_SECONDS = 0.2
_RENEWALS_PER_LEASE = 3


class Worker:
    def __init__(self, service: Service, wiring: Wiring, load: Load, on_retries: Callable[[], None]) -> None:
        self.held: set[Job] = set()
        self.retries_due = asyncio.Event()
        self._service = service
        self._wiring = wiring
        self._schedule = wiring.store.schedule
        self._delivery = Delivery(service, wiring, load, on_retries)
        self._readers = asyncio.Semaphore(_READING_AT_ONCE)

    async def take_jobs(self, tasks: asyncio.TaskGroup) -> None:
        """Start a fan-out whenever there is room. Jobs left in Redis merge, or go to other relays."""
        while True:
            await self._readers.acquire()
            async with self._delivery.window.turn():
                pass
            try:
                job = await self._schedule.next_job(self._service, self._wiring.name, _WAIT_SECONDS)
            except PomboError:
                job = None
                await asyncio.sleep(_PAUSE_SECONDS)
            if job is None:
                self._readers.release()
            else:
                self.held.add(job)
                tasks.create_task(self._fan_out(job))
                await asyncio.sleep(0)  # Its first page goes ahead of our asking for the next job.

    async def take_retries(self, tasks: asyncio.TaskGroup) -> None:
        while await self.retries_due.wait():
            async with self._delivery.window.turn() as size:
                self.retries_due.clear()
                try:
                    taken = await self._schedule.take_retries(self._service, size)
                except PomboError:
                    continue
                if taken is not None:
                    self.retries_due.set()
                    tasks.create_task(self._retry(*taken))
                    await asyncio.sleep(0)  # Lets it take its share of the window within our turn.

    async def _fan_out(self, job: Job) -> None:
        try:
            async with asyncio.TaskGroup() as pages:
                try:
                    fan_out = await self._read_pages(job, pages)
                finally:
                    self._readers.release()
            if fan_out is not None:
                await self._schedule.finish(job)
                details = {
                    "service": family_of(self._service),
                    "sent": fan_out.sent,
                    "failed": fan_out.failed,
                }
                self._wiring.activity.event("push_sent", json.dumps(details))
        except* PomboError:
            pass
        finally:
            self.held.discard(job)

    async def _read_pages(self, job: Job, pages: asyncio.TaskGroup) -> FanOut | None:
        read = self._wiring.store.registry.page
        async with self._delivery.window.turn() as size:
            # Beginning only now, with room to send, lets every wake up to this moment merge.
            if (begun := await self._schedule.begin(job, self._wiring.interval)) is None:
                return None
            now = self._wiring.now()
            fan_out = FanOut(
                job, Payload(job.shelf.tag, begun.channel_type, int(now * 1000)), now - begun.age
            )
            cursor = self._send(begun.only_page or await read(job.shelf, 0, size), fan_out, pages)
        while cursor:
            async with self._delivery.window.turn() as size:
                cursor = self._send(await read(job.shelf, cursor, size), fan_out, pages)
        return fan_out

    def _send(self, page: Page, fan_out: FanOut, pages: asyncio.TaskGroup) -> int:
        self._delivery.start(pages, fan_out, page.devices)
        if page.damaged:
            self._wiring.activity.devices["damaged"] += page.damaged
            self._wiring.activity.warn("some records in Redis are damaged, and were skipped")
        return page.cursor

    async def _retry(self, job: Job, payload: Payload, devices: list[Device]) -> None:
        async with asyncio.TaskGroup() as helpers:
            renewing = helpers.create_task(self._renew(job, payload, devices))
            try:
                async with asyncio.TaskGroup() as pages:
                    self._delivery.start(pages, FanOut(job, payload, payload.timestamp / 1000), devices)
            except* PomboError:
                pass
            renewing.cancel()

    async def _renew(self, job: Job, payload: Payload, devices: list[Device]) -> None:
        """At a slow service a page outlasts its lease, and would be sent again while it is under way."""
        while True:
            await asyncio.sleep(self._schedule.lease / _RENEWALS_PER_LEASE)
            with suppress(PomboError):
                await self._schedule.renew_retries(job, payload, devices)
