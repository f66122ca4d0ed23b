"""What an origin and its connections expect of each other, whichever HTTP they speak."""

from abc import ABC, abstractmethod
from typing import Protocol

from pombo_push.net.batch import Batch


class Owner(Protocol):
    def heard(self, *, accepted: bool) -> None:
        """Replies came; `accepted` if one of them was a success."""

    def faltered(self) -> None:
        """A connection failed, so the next should not follow at once."""

    def resend(self, batch: Batch, index: int) -> None:
        """The server did not process this request."""

    def wake(self) -> None:
        """A connection has more room, or has ended."""


class Channel(ABC):
    def __init__(self, owner: Owner, now: float) -> None:
        self.owner = owner
        self.used_at = now
        self.limit = 0
        """How many requests may be open at once."""
        self.has_answered = False
        self.retired = False
        """It takes no more requests, and closes after the last reply."""

    @property
    @abstractmethod
    def load(self) -> int:
        """How many requests are open."""

    @abstractmethod
    def write(self, batch: Batch, indices: range) -> None:
        """Send these, and settle or hand back each within the timeout."""

    @abstractmethod
    def tick(self, now: float) -> None:
        """Enforce the deadlines."""

    @abstractmethod
    def close(self) -> None:
        """End at once, failing what is open."""

    def retire(self, *, faulty: bool = False) -> None:
        if faulty and not self.retired:
            self.owner.faltered()
        self.retired = True
        self.owner.wake()
