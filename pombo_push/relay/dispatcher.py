"""Keeps the schedule moving: ticks Redis, and runs a worker for each service that has devices."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress

from pombo_push.errors import PomboError
from pombo_push.relay.delivery import Wiring
from pombo_push.relay.window import Load
from pombo_push.relay.worker import Worker
from pombo_push.store.records import Service
from pombo_push.store.schedule import Woken

_TICK_SECONDS = 0.5
_LEAST_GAP_SECONDS = 0.01
"""Between ticks, however much is due."""


class Dispatcher:
    def __init__(self, wiring: Wiring) -> None:
        self.last_round = time.monotonic()
        self._wiring = wiring
        self._load = Load()
        self._workers: dict[Service, Worker] = {}
        self._takers: list[asyncio.Task[None]] = []
        self._tasks: asyncio.TaskGroup | None = None
        self._taking = True
        self._nudged = asyncio.Event()

    @property
    def pushes_under_way(self) -> int:
        return self._load.pushes

    @property
    def idle(self) -> bool:
        return not self._load.pushes and not any(worker.held for worker in self._workers.values())

    def on_woken(self, woken: Woken) -> None:
        self._serve(woken.services)
        if woken.waits:
            self._nudged.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._tasks:
            while True:
                self._nudged.clear()
                wait = await self._tick()
                self.last_round = time.monotonic()
                await asyncio.sleep(_LEAST_GAP_SECONDS)
                with suppress(TimeoutError):
                    async with asyncio.timeout(wait - _LEAST_GAP_SECONDS):
                        await self._nudged.wait()

    async def drain(self) -> None:
        """Take no more work, and wait for the pushes under way. The caller sets the deadline."""
        self._taking = False
        for taker in self._takers:
            taker.cancel()
        while not self.idle:  # noqa: ASYNC110 (spans every worker, and runs once)
            await asyncio.sleep(_LEAST_GAP_SECONDS)

    async def _tick(self) -> float:
        held = [job for worker in self._workers.values() for job in worker.held]
        try:
            tick = await self._wiring.store.schedule.tick(self._wiring.name, held)
        except PomboError:
            return _TICK_SECONDS  # The intake reports Redis's state.
        self._serve(tick.services)
        for service in self._workers.keys() & tick.retrying:
            self._workers[service].retries_due.set()
        return _TICK_SECONDS if tick.next_due is None else min(tick.next_due, _TICK_SECONDS)

    def _serve(self, services: Iterable[Service]) -> None:
        if self._tasks is None or not self._taking:
            return
        for service in set(services) - self._workers.keys():
            worker = self._workers[service] = Worker(service, self._wiring, self._load, self._nudged.set)
            self._takers.append(self._tasks.create_task(worker.take_jobs(self._tasks)))
            self._takers.append(self._tasks.create_task(worker.take_retries(self._tasks)))
