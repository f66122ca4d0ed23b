"""Where a batch goes, and the limits that hold there."""

from dataclasses import dataclass
from enum import Enum
from urllib.parse import urlsplit

from pombo_push.net.guard import Guard


def is_authority(text: str) -> bool:
    """A host and optional port: brackets hold an IPv6 address, and the port is in range."""
    try:
        parts = urlsplit(f"https://{text}")
        return bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


class Trust(Enum):
    """Who chose the host. Each kind has its own share of origins, so strangers cannot crowd out the rest."""

    FIXED = "fixed"
    """One of a short list: built in, or named by the operator."""
    VENDOR = "vendor"
    """A stranger's choice among the names of a browser's maker."""
    STRANGER = "stranger"


@dataclass(frozen=True)
class Route:
    authority: str
    guard: Guard
    trust: Trust
    lane: str = ""
    """Routes to one host share no connection unless their lanes are the same."""
    max_connections: int = 20
    """Of HTTP/2. At the 100 streams that Google allows on each, 20 carry 2,000 pushes."""
    max_http1_requests: int = 64
    """Each takes a connection. With 0, the origin must speak HTTP/2."""

    @property
    def url(self) -> str:
        return f"https://{self.authority}"

    @property
    def address(self) -> tuple[str, int]:
        parts = urlsplit(self.url)
        return parts.hostname or "", parts.port or 443

    @property
    def proxy_guard(self) -> Guard | None:
        """Behind a proxy only a stranger's name is resolved here.

        Proxies admit hosts by name and are often the only way to DNS, and no stranger decides where the
        other names point.
        """
        return self.guard if self.trust is Trust.STRANGER else None


@dataclass(frozen=True)
class Limits:
    """Times are in seconds."""

    timeout: float = 10.0
    """For a connection, for a reply once its request is written, and for a queue that does not move."""
    first_backoff: float = 0.1
    max_backoff: float = 5.0
    idle_ping: float = 60.0
    """Keeps the mappings of NATs and firewalls alive, and finds a dead socket before a push does."""
    spare_idle: float = 120.0
    """An idle connection is closed after this, unless it is the last to a trusted origin."""
    last_idle: float = 4 * 3600.0
    """Apple asks that connections be kept for hours."""
    last_stream_id: int = 2**31 - 2**16
    """A connection is replaced once past this, well before its ids run out."""
    vendor_origins: int = 128
    stranger_origins: int = 128

    @property
    def tick(self) -> float:
        """How often deadlines are looked at."""
        return min(self.timeout / 10, 1.0)
