"""What a peer is told: its stream, where to join and how it is reached. Cheap to import."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self
from urllib.parse import unquote

from pombo_push.errors import ConfigError

if TYPE_CHECKING:
    from pombo_push.net.web import Egress

NODE_ID_BYTES = 20
MAX_PORT = 65535

_NAME = r"[a-z0-9_][a-z0-9_.-]{0,252}"
_IPV6 = r"[0-9a-f:.]{2,45}"
_AUTHORITY = rf"(?P<host>{_NAME}|\[{_IPV6}\])(?::(?P<port>[0-9]{{1,5}}))?"
_FLAGS = re.ASCII | re.IGNORECASE


@dataclass(frozen=True, slots=True)
class Address:
    """A websocket server. Streamr has no place for a path."""

    host: str
    port: int
    tls: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(rf"(?P<scheme>wss?)://{_AUTHORITY}/?", text.strip(), _FLAGS)
        if match is None:
            raise ConfigError("expected ws://host:port or wss://host:port, with no path")
        tls = match["scheme"].lower() == "wss"
        port = _port(match["port"], default=443 if tls else 80)
        return cls(match["host"].strip("[]").lower(), port, tls)

    @classmethod
    def of_listener(cls, host: str, port: int) -> Self:
        """A server on every interface can be dialled on loopback, but not at the address that says so."""
        return cls({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port, tls=False)

    @property
    def well_formed(self) -> bool:
        """Whether a stranger's host and port can stand in a URL and mean only that."""
        return 0 < self.port <= MAX_PORT and re.fullmatch(f"{_NAME}|{_IPV6}", self.host, _FLAGS) is not None

    @property
    def url_host(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host

    @property
    def authority(self) -> str:
        return f"{self.url_host}:{self.port}"

    def __str__(self) -> str:
        return f"{'wss' if self.tls else 'ws'}://{self.authority}"


def _port(digits: str | None, default: int) -> int:
    port = default if digits is None else int(digits)
    if not 0 < port <= MAX_PORT:
        raise ConfigError(f"a port must be from 1 to {MAX_PORT}")
    return port


@dataclass(frozen=True, slots=True)
class EntryPoint:
    """A node through which others join."""

    node_id: bytes
    address: Address

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(?:0x)?([0-9a-f]{40})@(.*)", text.strip(), _FLAGS)
        if match is None:
            raise ConfigError("expected an entry point: <node id, 40 hex digits>@ws(s)://host:port")
        return cls(bytes.fromhex(match[1]), Address.parse(match[2]))

    def __str__(self) -> str:
        return f"{self.node_id.hex()}@{self.address}"


@dataclass(frozen=True, slots=True)
class IceServer:
    """A STUN or TURN server, which tells a WebRTC peer its public address or carries its traffic."""

    url: str
    username: str | None = None
    password: str | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        login = r"(?:(?P<user>[^:@]+):(?P<password>.+)@)?"
        query = r"(?P<query>\?transport=(?:udp|tcp))?"
        match = re.fullmatch(rf"(?P<scheme>stun|turns?):(?://)?{login}{_AUTHORITY}{query}", text, _FLAGS)
        scheme = match["scheme"].lower() if match else None
        if match is None or "[" in match["host"] or (scheme == "stun") != (match["user"] is None):
            raise ConfigError("expected stun:host:port or turn(s):user:password@host:port")
        port = _port(match["port"], default=5349 if scheme == "turns" else 3478)
        url = f"{scheme}:{match['host']}:{port}".lower()
        if scheme == "stun":
            return cls(url)
        return cls(url + (match["query"] or "").lower(), unquote(match["user"]), unquote(match["password"]))


def _items(text: str) -> list[str]:
    return text.replace(",", " ").split()


def parse_entry_points(text: str) -> tuple[EntryPoint, ...]:
    return tuple(dict.fromkeys(map(EntryPoint.parse, _items(text))))


def parse_ice_servers(text: str) -> tuple[IceServer, ...]:
    """A comma-separated list, or `none`."""
    return () if text.strip().lower() == "none" else tuple(map(IceServer.parse, _items(text)))


PUBLIC_ENTRY_POINTS = parse_entry_points(
    "e5f87a7ee99b3c91e7b795b70f87ef8ba5497596@wss://polygon-entrypoint-3.streamr.network:443,"
    "6f5b53812fd9cc07f225a0b3a6aa5b96672e852e@wss://polygon-entrypoint-4.streamr.network:443"
)
PUBLIC_ICE_SERVERS = parse_ice_servers("stun:stun.streamr.network:5349")


@dataclass(frozen=True, slots=True)
class Timers:
    """In seconds. Tests shorten them."""

    refresh: float = 20  # Other nodes keep our record for 60 s, so one refresh may fail.
    neighbour_update: float = 10  # As official nodes do.
    keep_alive: float = 2.5  # A quiet link is pinged after two of these and closed after five.
    first_retry: float = 0.1
    last_retry: float = 4  # Leaves time to be findable within 10 s of an entry point's return.
    handshake: float = 10  # From accepting or starting a connection to knowing who is on it.
    gather: float = 2  # Official nodes wait 5 s for a WebRTC description, routing included.


@dataclass(frozen=True)
class PeerConfig:
    """With no entry point but itself, the peer is the entry point of a network of its own."""

    stream_id: str
    entry_points: tuple[EntryPoint, ...] = ()
    node_id: bytes | None = None  # Only an entry point needs a fixed one; any other peer picks a better one.
    listen: tuple[str, int] | None = None
    public_url: str | None = None
    ice_servers: tuple[IceServer, ...] | None = None
    egress: "Egress | None" = None
    resolver: Callable[[str, int], Awaitable[list[str]]] | None = None
    timers: Timers = Timers()

    def __post_init__(self) -> None:
        if self.node_id is not None and len(self.node_id) != NODE_ID_BYTES:
            raise ConfigError(f"a node id is {NODE_ID_BYTES} bytes long")
        if self.public_url is not None:
            Address.parse(self.public_url)
        if self.listen is None and self.public_url is not None:
            raise ConfigError("a peer with a public URL needs an address to listen on")
        if self.listen is None and not self.other_entry_points:
            raise ConfigError("a peer needs an entry point to join, or an address to listen on")

    @property
    def other_entry_points(self) -> tuple[EntryPoint, ...]:
        return tuple(entry for entry in self.entry_points if entry.node_id != self.node_id)

    @property
    def effective_ice_servers(self) -> tuple[IceServer, ...]:
        """Streamr's STUN server learns of us only if we are on Streamr's network anyway."""
        if self.ice_servers is not None:
            return self.ice_servers
        public = any(entry.address.host.endswith(".streamr.network") for entry in self.entry_points)
        return PUBLIC_ICE_SERVERS if public else ()
