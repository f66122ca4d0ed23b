"""One origin's queue and connections. Origins share nothing, so a stalled one delays no other."""

import asyncio
import math
import random
import ssl
from collections import deque
from collections.abc import Coroutine
from time import monotonic
from typing import Protocol

from pombo_push.net.batch import Batch, Fault
from pombo_push.net.channel import Channel
from pombo_push.net.dial import dial, fault_of
from pombo_push.net.guard import Forbidden
from pombo_push.net.http1 import Http1
from pombo_push.net.http2 import Http2
from pombo_push.net.route import Limits, Route, Trust
from pombo_push.net.web import Egress

MAX_RESENDS = 8
SMALLEST_WRITE = 25
"""A write costs as much as several pushes, so a connection with many streams waits for this much room."""
MAX_DIALS = 3
"""Handshakes at once: each takes a millisecond or two of the loop."""
REQUESTS_PER_CONNECTION = 100
"""However few streams a server allows, it gets no more than one connection for this many requests."""
MAX_QUEUE_TIMEOUTS = 6
"""A request waits at most this many timeouts, lest a server that trickles replies hold it for hours."""


class Host(Protocol):
    """What an origin needs from its pool."""

    egress: Egress
    limits: Limits
    tls: ssl.SSLContext

    def schedule(self, origin: "Origin") -> None:
        """Have `origin.advance()` called soon."""

    def spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]: ...


class Origin:
    def __init__(self, route: Route, pool: Host) -> None:
        self._route, self._pool, self._limits = route, pool, pool.limits
        self._queue: deque[tuple[Batch, range]] = deque()
        self._channels: list[Channel] = []
        self._dials: set[asyncio.Task[None]] = set()
        self._failures = 0
        self._next_dial = self._heard_at = 0.0

    def submit(self, batch: Batch) -> None:
        batch.queued_at = monotonic()
        self._queue.append((batch, range(batch.size)))
        self.wake()

    def advance(self) -> bool:
        """Make one write, or else look after the connections. True if there may be more to write."""
        queue = self._queue
        while queue and queue[0][0].done.done():
            queue.popleft()
        if queue:
            # The first connection with room, so that writes are large and spare connections fall idle.
            bunch = min(len(queue[0][1]), SMALLEST_WRITE)
            for channel in self._channels:
                room = channel.limit - channel.load
                if room >= (bunch if channel.limit >= REQUESTS_PER_CONNECTION else 1) and not channel.retired:
                    self._write(channel, room)
                    return True
        self._tidy()
        if queue:
            self._grow()
        return False

    def tick(self, now: float) -> None:
        self._expire_queue(now)
        for position, channel in enumerate(self._channels):
            channel.tick(now)
            keep = position == 0 and self._route.trust is not Trust.STRANGER
            idle = self._limits.last_idle if keep else self._limits.spare_idle
            if not channel.load and now - channel.used_at > idle:
                channel.retire()

    def is_unused(self, now: float) -> bool:
        """Nothing would be lost by forgetting it, not even a back-off."""
        remembered = self._next_dial + self._limits.spare_idle
        return not (self._queue or self._channels or self._dials) and now > remembered

    def close(self) -> None:
        self._fail_queue(Fault.LOST)
        for task in self._dials:
            task.cancel()
        for channel in self._channels:
            channel.close()

    def heard(self, *, accepted: bool) -> None:
        self._heard_at = monotonic()
        if accepted:
            self._failures = 0

    def faltered(self) -> None:
        now = monotonic()
        if now >= self._next_dial:  # Connections that fall together count once.
            self._failures = min(self._failures + 1, 32)
            longest = min(self._limits.first_backoff * 2 ** (self._failures - 1), self._limits.max_backoff)
            self._next_dial = now + random.uniform(longest / 2, longest)

    def resend(self, batch: Batch, index: int) -> None:
        count = batch.resends[index] = batch.resends.get(index, 0) + 1
        if count > MAX_RESENDS:
            batch.fail([index], Fault.RESET)
        else:
            self._queue.appendleft((batch, range(index, index + 1)))

    def wake(self) -> None:
        self._pool.schedule(self)

    def _write(self, channel: Channel, room: int) -> None:
        batch, indices = self._queue[0]
        if not batch.suits(channel):
            channel.retire()
            return
        count = min(room, batch.slice_size)
        if count < len(indices):
            self._queue[0] = batch, indices[count:]
        else:
            self._queue.popleft()
        try:
            channel.write(batch, indices[:count])
        except Exception as error:  # noqa: BLE001 - a bug of ours must reach the caller, not leave it waiting
            if not batch.done.done():
                batch.done.set_exception(error)
            channel.close()

    def _tidy(self) -> None:
        for channel in [c for c in self._channels if c.retired and not c.load]:
            self._channels.remove(channel)
            channel.close()

    def _grow(self) -> None:
        """Every connection is full. Add one, unless a limit may yet rise with the first reply."""
        live = [channel for channel in self._channels if not channel.retired]
        wanted = 1
        if live and all(channel.has_answered for channel in live) and monotonic() >= self._next_dial:
            waiting = sum(len(indices) for _, indices in self._queue)
            wanted = min(
                len(live) + min(MAX_DIALS, math.ceil(waiting / max(live[0].limit, 1))),
                math.ceil((waiting + sum(channel.load for channel in live)) / REQUESTS_PER_CONNECTION),
                self._route.max_connections,
            )
        # Retired connections that still wait for replies are bounded too.
        spare = 2 * self._route.max_connections - len(self._channels)
        for _ in range(min(wanted - len(live), spare) - len(self._dials)):
            task = self._pool.spawn(self._add_channel())
            self._dials.add(task)
            task.add_done_callback(self._dialled)

    def _dialled(self, task: asyncio.Task[None]) -> None:
        self._dials.discard(task)
        self.wake()

    async def _add_channel(self) -> None:
        if (delay := self._next_dial - monotonic()) > 0:
            await asyncio.sleep(delay)
        result: Channel | Fault = Fault.CONNECT
        try:
            async with asyncio.timeout(self._limits.timeout):
                result = await self._connect()
        except (OSError, ValueError, Forbidden) as error:
            result = fault_of(error)  # A ValueError is a name that TLS cannot send.
        finally:
            self._adopt(result)  # Also after an unforeseen error, or we would dial again with no back-off.

    def _adopt(self, result: Channel | Fault) -> None:
        if isinstance(result, Channel):
            self._channels.append(result)
        elif any(not channel.retired for channel in self._channels):
            self._next_dial = monotonic() + self._limits.max_backoff  # Make do with what we have.
        else:
            self.faltered()
            self._fail_queue(result)

    async def _connect(self) -> Channel | Fault:
        pool, connection = self._pool, Http2(self, self._limits)
        transport = await dial(self._route, pool.egress, pool.tls, connection)
        try:
            session = transport.get_extra_info("ssl_object")
            if session and session.selected_alpn_protocol() == "h2":
                await connection.start(transport)
                return Fault.CONNECT if connection.closed else connection
        except BaseException:
            transport.abort()
            raise
        connection.retire()  # Its end is no failure.
        transport.abort()
        if not self._route.max_http1_requests:
            return Fault.NO_HTTP2
        return Http1(self, self._route, pool.egress, self._limits, pool.spawn)

    def _expire_queue(self, now: float) -> None:
        timeout = self._limits.timeout
        while self._queue:
            batch, indices = self._queue[0]
            # A first connection has a deadline of its own, and can name the cause.
            patience = 2 * timeout if self._dials and not self._channels else timeout
            moving = now - max(batch.queued_at, self._heard_at) < patience
            if moving and now - batch.queued_at < MAX_QUEUE_TIMEOUTS * timeout:
                break
            self._queue.popleft()
            batch.fail(indices, Fault.STALLED)
            for channel in self._channels:
                if not channel.limit:  # Alive, but it has allowed no stream for all this time.
                    channel.retire(faulty=True)

    def _fail_queue(self, fault: Fault) -> None:
        while self._queue:
            batch, indices = self._queue.popleft()
            batch.fail(indices, fault)
