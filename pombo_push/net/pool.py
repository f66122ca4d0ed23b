"""The pooled sender under all three providers."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine
from time import monotonic
from typing import Self

from pombo_push.net.batch import Batch, Fault
from pombo_push.net.origin import Origin
from pombo_push.net.route import Limits, Route, Trust
from pombo_push.net.web import Egress, Reply

TURN_SECONDS = 0.002
"""Origins write in rotation for this long, and then the event loop gets a turn."""
MAX_FIXED_ORIGINS = 10_000
"""Never reached: the operator would have to name this many hosts."""


class _Share:
    """The origins of one kind of trust, the longest unused first."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.origins: dict[Route, Origin] = {}
        self.batches: Counter[Route] = Counter()
        self._places = asyncio.Semaphore(capacity)

    async def enter(self, route: Route, timeout: float) -> None:
        """Wait until the route is among the `capacity` that may have batches at one time."""
        if route not in self.batches:
            async with asyncio.timeout(timeout):
                await self._places.acquire()
            if route in self.batches:  # Another batch brought it in meanwhile.
                self._places.release()
        self.batches[route] += 1

    def leave(self, route: Route) -> None:
        self.batches[route] -= 1
        if not self.batches[route]:
            del self.batches[route]
            self._places.release()

    def make_room(self) -> None:
        if len(self.origins) >= self.capacity:
            self.origins.pop(next(route for route in self.origins if route not in self.batches)).close()


class Pool:
    def __init__(
        self, egress: Egress, limits: Limits, on_reply: Callable[[Reply], None] | None = None
    ) -> None:
        self.egress, self.limits = egress, limits
        self._on_reply = on_reply
        self._shares = {
            Trust.FIXED: _Share(MAX_FIXED_ORIGINS),
            Trust.VENDOR: _Share(limits.vendor_origins),
            Trust.STRANGER: _Share(limits.stranger_origins),
        }
        self._ready: dict[Origin, None] = {}
        self._turn: asyncio.Handle | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed = False

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        # Loading the system's certificates takes tens of milliseconds.
        self.tls = await asyncio.to_thread(self.egress.new_ssl_context, "h2", "http/1.1")
        await asyncio.to_thread(lambda: self.egress.ssl_context)
        self._tick()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closed = True
        self._timer.cancel()
        for share in self._shares.values():
            while share.origins:
                share.origins.popitem()[1].close()
        await asyncio.sleep(0)  # A task that is cancelled before its first step never cleans up.
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def send(self, route: Route, batch: Batch) -> None:
        """Return once every request has a reply or a fault. If cancelled, write no more of them."""
        if self._on_reply:
            batch.show_replies(self._on_reply)
        share = self._shares[route.trust]
        try:
            await share.enter(route, self.limits.timeout)
        except TimeoutError:
            batch.fail(range(batch.size), Fault.CROWDED)
            return
        try:
            if self._closed:
                batch.fail(range(batch.size), Fault.LOST)
                return
            origin = share.origins.pop(route, None)
            share.make_room()
            origin = share.origins[route] = origin or Origin(route, self)
            origin.submit(batch)
            await batch.done
        finally:
            share.leave(route)

    def spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def schedule(self, origin: Origin) -> None:
        self._ready[origin] = None
        if self._turn is None:
            self._turn = self._loop.call_soon(self._take_turn)

    def _take_turn(self) -> None:
        ready, end = self._ready, monotonic() + TURN_SECONDS
        try:
            while ready and monotonic() < end:
                origin = next(iter(ready))
                del ready[origin]
                if origin.advance():
                    ready[origin] = None
        finally:
            self._turn = self._loop.call_soon(self._take_turn) if ready else None

    def _tick(self) -> None:
        """One timer for every deadline: a timer for each push would cost a tenth of the push."""
        self._timer = self._loop.call_later(self.limits.tick, self._tick)
        now = monotonic()
        for share in self._shares.values():
            for route, origin in list(share.origins.items()):
                origin.tick(now)
                if origin.is_unused(now):
                    del share.origins[route]
