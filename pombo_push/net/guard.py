"""Strangers choose addresses; we choose what to dial.

A name is resolved once, every address is checked, and only a checked address is dialled.
"""

import asyncio
import socket
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass
from enum import Enum
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import TYPE_CHECKING, Any

from pombo_push.errors import PomboError

if TYPE_CHECKING:
    from aiohttp import TCPConnector
    from aiohttp.abc import AbstractResolver, ResolveResult
else:
    # Settings and commands import this module, and aiohttp takes longer to load than they take to run.
    AbstractResolver = object

RESOLVE_SECONDS = 5.0
MAX_ADDRESSES = 16


class Forbidden(PomboError):
    """The address is not one that we dial. The text never holds it."""


class Scope(Enum):
    PUBLIC = "public"
    PRIVATE = "private"
    LOOPBACK = "loopback"


_PRIVATE = tuple(
    map(ip_network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"))
)
# Cloud metadata services outside the link-local range (AWS, Google, Alibaba, Azure), then blocks that
# `is_global` misjudges in some Python versions: IETF assignments, 6to4 relays, Teredo, documentation.
_NEVER = tuple(
    map(
        ip_network,
        (
            *("fd00:ec2::/32", "fd20:ce::254/128", "100.100.100.200/32", "168.63.129.16/32"),
            *("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "3fff::/20"),
        ),
    )
)
_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")


def _unwrapped(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """The IPv4 address at which an IPv6 packet would end up, if there is one."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def scope_of(ip: str) -> Scope | None:
    """None for what is never dialled: link-local, multicast, reserved, or not an address at all."""
    try:
        address = _unwrapped(ip_address(ip))
    except ValueError:
        return None
    if any(address in network for network in _NEVER):
        return None
    if address.is_loopback:
        return Scope.LOOPBACK
    if any(address in network for network in _PRIVATE):
        return Scope.PRIVATE
    unicast = not address.is_multicast if address.version == 4 else address in _GLOBAL_UNICAST
    return Scope.PUBLIC if unicast and address.is_global else None


def is_literal(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


Resolver = Callable[[str, int], Awaitable[list[str]]]


async def system_resolver(host: str, port: int) -> list[str]:
    """Ask the system, in a thread of its own: in the loop's small pool, slow names would delay the rest."""
    answer: Future[list[str]] = Future()
    answer.set_running_or_notify_cancel()

    def look_up() -> None:
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, ValueError, OverflowError):
            answer.set_exception(socket.gaierror(socket.EAI_NONAME, "the name does not resolve"))
        else:
            answer.set_result([str(entry[4][0]) for entry in found])

    threading.Thread(target=look_up, name="resolver", daemon=True).start()
    return await asyncio.wrap_future(answer)


@dataclass(frozen=True)
class Guard:
    scopes: frozenset[Scope] = frozenset({Scope.PUBLIC})
    resolver: Resolver = system_resolver

    def allows(self, ip: str) -> bool:
        return scope_of(ip) in self.scopes

    def check(self, ip: str) -> None:
        if not self.allows(ip):
            kinds = " or ".join(sorted(scope.value for scope in self.scopes))
            raise Forbidden(f"the address is not {kinds}")

    async def resolve(self, host: str, port: int) -> list[str]:
        """The addresses to dial. One bad address condemns the name. Raises `Forbidden` or `OSError`."""
        addresses = [host.removeprefix("[").removesuffix("]")]
        if not is_literal(addresses[0]):
            try:
                async with asyncio.timeout(RESOLVE_SECONDS):
                    addresses = list(dict.fromkeys(await self.resolver(host, port)))
            except OSError:  # The deadline's error is one too.
                raise socket.gaierror(socket.EAI_AGAIN, "the name does not resolve") from None
        if not addresses:
            raise socket.gaierror(socket.EAI_NONAME, "the name has no address")
        for address in addresses:
            self.check(address)
        return addresses[:MAX_ADDRESSES]


class GuardedResolver(AbstractResolver):
    """The guard as aiohttp's resolver. aiohttp skips resolvers for IP literals: use `connector()`."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard

    def connector(self, **options: Any) -> "TCPConnector":
        """An aiohttp connector that dials only what the guard allows, and raises `Forbidden` otherwise."""
        from aiohttp import TCPConnector

        return TCPConnector(resolver=self, socket_factory=self._checked_socket, **options)

    def _checked_socket(self, info: tuple[Any, ...]) -> socket.socket:
        family, kind, protocol, _, address = info
        self._guard.check(address[0])
        return socket.socket(family, kind, protocol)

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> "list[ResolveResult]":
        return [
            {
                "hostname": host,
                "host": address,
                "port": port,
                "family": socket.AF_INET6 if ":" in address else socket.AF_INET,
                "proto": socket.IPPROTO_TCP,
                "flags": socket.AI_NUMERICHOST | socket.AI_NUMERICSERV,
            }
            for address in await self._guard.resolve(host, port)
        ]

    async def close(self) -> None:
        """Nothing is held between look-ups."""
