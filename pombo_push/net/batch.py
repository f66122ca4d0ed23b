"""What the pool sends: numbered requests to one origin, with no task or future for each."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum

from pombo_push.net.web import Reply

MAX_REPLY_BYTES = 8 * 1024
"""A longer body is cut here. The services' errors are a few hundred bytes."""

Header = tuple[bytes, bytes]
Request = tuple[int, Sequence[Header], bytes]
"""Its number in the batch, its headers as HTTP/2 spells them, and its body."""


class Fault(StrEnum):
    """Why a request has no reply."""

    FORBIDDEN = "forbidden_address"
    DNS = "dns_failure"
    CONNECT = "cannot_connect"
    PROXY = "proxy_failure"
    TLS = "tls_failure"
    NO_HTTP2 = "no_http2"
    TIMEOUT = "timeout"
    RESET = "stream_reset"
    LOST = "connection_lost"
    STALLED = "stalled"
    CROWDED = "too_many_origins"


class Batch(ABC):
    """Requests are built only when they can be written, so a waiting batch costs no memory or time."""

    slice_size = 256
    """How many requests may be built in one go: about two milliseconds' worth."""
    success: Header = (b":status", b"200")
    """A reply with this status is only counted; `answer` sees all others."""
    caveat: bytes | None = None
    """A header that makes even such a reply worth reading."""

    def __init__(self, size: int, progress: Callable[[int], None]) -> None:
        self.size = size
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.queued_at = 0.0
        self.resends: dict[int, int] = {}
        self.on_reply: Callable[[Reply], None] | None = None
        self._open = size
        self._progress = progress

    @abstractmethod
    def requests(self, indices: range) -> Iterable[Request]:
        """Build these. One that is left out must be settled here. Each is copied as it comes."""

    @abstractmethod
    def answer(self, index: int, reply: Reply) -> bool:
        """Take a reply, and say whether its connection is still fit for use."""

    @abstractmethod
    def record(self, indices: Iterable[int], fault: Fault) -> None:
        """Note that these got no reply."""

    def show_replies(self, on_reply: Callable[[Reply], None]) -> None:
        """Have every reply read and shown, successes too."""
        self.on_reply, self.caveat = on_reply, b":status"

    def suits(self, connection: object) -> bool:
        """Asked before each write. A connection that does not suit is replaced."""
        return True

    def accept(self, count: int) -> None:
        """So many replies were plain successes."""
        self.settle(count)

    def fail(self, indices: Sequence[int], fault: Fault) -> None:
        self.record(indices, fault)
        self.settle(len(indices))

    def settle(self, count: int) -> None:
        if self.done.done():  # Cancelled: nobody is listening.
            return
        self._open -= count
        if not self._open:
            self.done.set_result(None)
        self._progress(count)
