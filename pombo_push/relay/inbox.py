"""The stream's envelopes, waiting to be opened. No I/O, no clock.

Opening one costs more than reading it, and sending one costs a stranger nothing. Were they opened as they
came, a flood would back up the connection, and every wake behind it. Here wakes overtake them instead.
"""

from collections import deque
from typing import NamedTuple

from pombo_push.protocol.envelope import Envelope
from pombo_push.protocol.messages import Wake
from pombo_push.protocol.tags import Tag

MAX_MESSAGES = 40_000
MAX_BYTES = 20 * 2**20
PATIENCE = 1000
"""A wake keeps its place behind this many messages, a quarter of a second's work, and overtakes more."""


class Waiting(NamedTuple):
    message: Envelope | Wake
    """A wake has been judged already."""
    fingerprint: bytes
    arrived: float
    overtook_at: int | None = None
    """For a wake that went ahead: how many registrations had been opened by then."""

    @property
    def size(self) -> int:
        return 0 if isinstance(self.message, Wake) else len(self.message.ct) + len(self.message.epk)


class Inbox:
    def __init__(self) -> None:
        self._queue: deque[Waiting] = deque()
        self._bytes = 0
        self._opened = 0
        self._last_opened: dict[Tag, int] = {}

    def __len__(self) -> int:
        return len(self._queue)

    def add(self, waiting: Waiting) -> bool:
        """False if there is no room."""
        if len(self._queue) >= MAX_MESSAGES or self._bytes >= MAX_BYTES:
            return False
        self._queue.append(waiting)
        self._bytes += waiting.size
        return True

    def holds_back(self, wake: Waiting) -> bool:
        """Whether the wake now waits for the envelopes before it. If not, the caller acts on it at once."""
        if not self._queue:
            return False
        if len(self._queue) <= PATIENCE:
            return self.add(wake)
        self.add(wake._replace(fingerprint=b"", overtook_at=self._opened))
        return False

    def note_registration(self, tag: Tag) -> None:
        self._opened += 1
        self._last_opened[tag] = self._opened

    def pop(self) -> Waiting | None:
        """The next thing to do. A wake that went ahead comes again if it overtook a device of its tag."""
        while self._queue:
            waiting = self._queue.popleft()
            self._bytes -= waiting.size
            if isinstance(waiting.message, Envelope) or waiting.overtook_at is None:
                return waiting
            if self._last_opened.get(waiting.message.tag, 0) > waiting.overtook_at:
                return waiting
        return None
