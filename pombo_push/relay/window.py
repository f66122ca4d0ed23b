"""Bounds the pushes under way, which is what keeps memory flat however many devices a tag has."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from pombo_push.store.registry import PAGE

PER_SERVICE = 2000
"""Enough to keep a service's connections full while the next page is read."""
IN_ALL = 12_000
SMALL_PAGE = 50
"""Each service's share once `IN_ALL` is used up, so that stalled services can starve no other."""


@dataclass
class Load:
    """Pushes under way at all services."""

    pushes: int = 0


class Window:
    """One service's pushes under way. Fan-outs and retries take turns, first come first served."""

    def __init__(self, load: Load) -> None:
        self._load = load
        self._pushes = 0
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[int]:
        """Wait for room. Gives the number of devices to read."""
        async with self._turn:
            while not (size := self._room()):
                self._freed.clear()
                await self._freed.wait()
            yield size

    def take(self, pushes: int) -> None:
        self._pushes += pushes
        self._load.pushes += pushes

    def free(self, pushes: int) -> None:
        self.take(-pushes)
        if self._room():
            self._freed.set()

    def _room(self) -> int:
        if self._load.pushes >= IN_ALL:
            return SMALL_PAGE if self._pushes < SMALL_PAGE else 0
        return PAGE if self._pushes + PAGE <= PER_SERVICE else 0
