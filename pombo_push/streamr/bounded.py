"""Containers with a ceiling, owned tasks, and fair shares of the event loop."""

import asyncio
import gc
import logging
from collections.abc import Coroutine, Hashable
from contextlib import suppress
from typing import Any, TypeVar

SLICE_SECONDS = 0.002  # How long one connection may hold the event loop.

K = TypeVar("K")
V = TypeVar("V")

_log = logging.getLogger(__name__)


class Seen:
    """Remembers at least the last `size` things and at most twice that, by Python's keyed 64-bit hash."""

    __slots__ = ("_new", "_old", "_size")

    def __init__(self, size: int) -> None:
        self._size = size
        self._new: set[int] = set()
        self._old: set[int] = set()

    def __contains__(self, item: Hashable) -> bool:
        mark = hash(item)
        return mark in self._new or mark in self._old

    def add(self, item: Hashable) -> None:
        if len(self._new) >= self._size:
            self._old, self._new = self._new, set()
        self._new.add(hash(item))

    def is_new(self, item: Hashable) -> bool:
        """True once for each item."""
        if item in self:
            return False
        self.add(item)
        return True


class Sweeper:
    """Collects garbage after every so many connections.

    aiortc and aiohttp leave a closed connection in reference cycles, with few objects but large native
    buffers. Python schedules collections by the number of objects, so it would let hundreds pile up.
    """

    def __init__(self, every: int) -> None:
        self._every = every
        self._count = 0

    def count_connection(self) -> None:
        self._count += 1
        if self._count % self._every == 0:
            gc.collect()


def put_newest(table: dict[K, V], key: K, value: V, limit: int) -> V | None:
    """Insert or renew a key. If the oldest entry has to make room, return its value."""
    table.pop(key, None)
    table[key] = value
    return table.pop(next(iter(table))) if len(table) > limit else None


async def wait_for_event(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


def report_fault(error: BaseException) -> None:
    """Log a fault of our own. Its text could quote a stranger, so only its type and place are given."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    place = f"{trace.tb_frame.f_code.co_qualname}:{trace.tb_lineno}" if trace else "an unknown place"
    _log.error("The Streamr peer met an unexpected %s in %s", type(error).__name__, place)


class Tasks:
    """Owns background tasks. Unlike in a task group, one's failure leaves the others running."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()
        self._stopped = False

    def __len__(self) -> int:
        return len(self._running)

    def spawn(self, work: Coroutine[Any, Any, V]) -> asyncio.Task[V]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        if self._stopped:
            task.cancel()
        return task

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            report_fault(error)

    async def join(self, seconds: float) -> None:
        if self._running:
            await asyncio.wait(self._running, timeout=seconds)

    async def stop(self) -> None:
        self._stopped = True
        for task in self._running:
            task.cancel()
        while self._running:
            await asyncio.wait(self._running)
