"""One connection to a node that has said who it is."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Protocol

from pombo_push.streamr.bounded import SLICE_SECONDS, report_fault
from pombo_push.streamr.contact import Contact

MAX_QUEUED_BYTES = 8 * 1024 * 1024  # About a second of wakes at full speed.
RESERVED_BYTES = 1024 * 1024  # On top, for all else, so that a flood in the stream cannot silence a link.
FRAME_OVERHEAD_BYTES = 64  # What Python spends on a queued frame.
FLUSH_SECONDS = 1.0


class Channel(Protocol):
    """A websocket or a WebRTC data channel."""

    kind: str

    async def receive(self) -> bytes | None:
        """The next frame, or None once it has ended."""

    async def send(self, frame: bytes) -> None:
        """Waits while the other side is behind. Raises `ConnectionError`."""

    async def close(self) -> None:
        """Frees everything, in bounded time, whatever the other side does."""


@dataclass(slots=True)
class Backlog:
    """What all of one peer's links have yet to send."""

    limit: int
    relieve: Callable[[], None]
    size: int = 0
    dropped: int = 0


class Link:
    def __init__(self, contact: Contact, channel: Channel, backlog: Backlog, *, private: bool) -> None:
        self.contact = contact
        self.kind = channel.kind
        self.private = private  # Passing through: not to be routed over, stored on or recommended.
        self.is_contact = False  # It takes part in layer 0.
        self.has_our_records = False
        self.our_locks: set[str] = set()
        self.their_locks: set[int] = set()
        self.quiet = 0  # Keep-alive rounds since its last frame.
        self.jobs = 0  # Unfinished work that it asked of us.
        self.queued = 0
        self.closed = asyncio.Event()
        self._channel = channel
        self._backlog = backlog
        self._queue: deque[bytes] = deque()
        self._wake = asyncio.Event()

    def send(self, frame: bytes, limit: int = MAX_QUEUED_BYTES + RESERVED_BYTES) -> bool:
        """Never waits, so a slow node holds up no other. False if the frame was dropped."""
        if self.closed.is_set():
            return False
        size, backlog = len(frame) + FRAME_OVERHEAD_BYTES, self._backlog
        if self.queued + size > limit:
            backlog.dropped += 1
            return False
        self._queue.append(frame)
        self._wake.set()
        self.queued += size
        backlog.size += size
        if backlog.size > backlog.limit:
            backlog.relieve()
        return True

    def close(self) -> None:
        """What is queued still gets a moment to go out."""
        self.closed.set()
        self._wake.set()

    def abandon(self) -> None:
        self._queue.clear()
        self._backlog.size -= self.queued
        self.queued = 0
        self.close()

    async def run(
        self, on_frame: Callable[["Link", bytes], None], on_close: Callable[["Link"], None]
    ) -> None:
        reader, writer = asyncio.create_task(self._read(on_frame)), asyncio.create_task(self._write())
        try:
            await self.closed.wait()
            reader.cancel()
            on_close(self)
            await asyncio.wait([writer], timeout=FLUSH_SECONDS)
        finally:
            self.abandon()
            reader.cancel()
            writer.cancel()
            await asyncio.gather(reader, writer, return_exceptions=True)
            await self._channel.close()

    async def _read(self, on_frame: Callable[["Link", bytes], None]) -> None:
        receive, is_closed = self._channel.receive, self.closed.is_set
        turn_ends = monotonic() + SLICE_SECONDS
        try:
            while not is_closed() and (frame := await receive()) is not None:
                self.quiet = 0
                try:
                    on_frame(self, frame)
                except Exception as error:  # noqa: BLE001 - A fault with one frame must not cost the next.
                    report_fault(error)
                # While frames are buffered, `receive` never suspends.
                if monotonic() > turn_ends:
                    await asyncio.sleep(0)
                    turn_ends = monotonic() + SLICE_SECONDS
        finally:
            self.close()

    async def _write(self) -> None:
        with suppress(ConnectionError):
            while self._queue or not self.closed.is_set():
                await self._wake.wait()
                self._wake.clear()
                await self._flush()
        self.close()

    async def _flush(self) -> None:
        turn_ends = monotonic() + SLICE_SECONDS
        while self._queue:
            frame = self._queue.popleft()
            size = len(frame) + FRAME_OVERHEAD_BYTES
            self.queued -= size
            self._backlog.size -= size
            await self._channel.send(frame)
            if monotonic() > turn_ends:
                await asyncio.sleep(0)
                turn_ends = monotonic() + SLICE_SECONDS
