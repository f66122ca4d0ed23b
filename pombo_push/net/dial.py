"""Opens a TLS connection to a checked address, directly or through the proxy.

The transports are aiofastnet's. When the event loop's own TLS transport is paused it goes on reading the
socket, which defeats reading replies in bunches.
"""

import asyncio
import re
import socket
import ssl
from base64 import b64encode
from urllib.parse import unquote, urlsplit

import aiofastnet
from aiohappyeyeballs import start_connection

from pombo_push.net.batch import Fault
from pombo_push.net.guard import Forbidden, Guard, Scope
from pombo_push.net.route import Route
from pombo_push.net.web import Egress

NEXT_ADDRESS_SECONDS = 0.25
"""RFC 8305's delay before the next address is tried beside a slow one."""
MAX_PROXY_REPLY_BYTES = 16 * 1024

_PROXY_PORTS = {"http": 80, "https": 443}


class ProxyFailed(OSError):
    """The proxy cannot be reached, or did not open the tunnel."""


def fault_of(error: BaseException) -> Fault:
    """Name a failure to connect."""
    kinds = {
        Forbidden: Fault.FORBIDDEN,
        ProxyFailed: Fault.PROXY,
        socket.gaierror: Fault.DNS,
        ssl.SSLError: Fault.TLS,
    }
    return next((fault for kind, fault in kinds.items() if isinstance(error, kind)), Fault.CONNECT)


async def dial(
    route: Route, egress: Egress, context: ssl.SSLContext, protocol: asyncio.Protocol
) -> asyncio.Transport:
    """Raises `Forbidden` or `OSError`. The caller sets the deadline."""
    loop = asyncio.get_running_loop()
    host, port = route.address
    proxy = egress.proxy_for(route.url)
    if proxy is None:
        connected = await _connect(route.guard, host, port)
        transport, _ = await aiofastnet.create_connection(
            loop, lambda: protocol, sock=connected, ssl=context, server_hostname=host
        )
        return transport
    target = (await route.proxy_guard.resolve(host, port))[0] if route.proxy_guard else host
    tunnel = await _open_tunnel(egress, proxy, f"[{target}]:{port}" if ":" in target else f"{target}:{port}")
    try:
        return await aiofastnet.start_tls(loop, tunnel, protocol, context, server_hostname=host)
    except BaseException:
        tunnel.abort()
        raise


async def _connect(guard: Guard, host: str, port: int) -> socket.socket:
    candidates = [
        (
            socket.AF_INET6 if ":" in ip else socket.AF_INET,
            socket.SOCK_STREAM,
            socket.IPPROTO_TCP,
            "",
            (ip, port),
        )
        for ip in await guard.resolve(host, port)
    ]
    connected = await start_connection(candidates, happy_eyeballs_delay=NEXT_ADDRESS_SECONDS)
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connected


class _ProxyReply(asyncio.Protocol):
    def __init__(self) -> None:
        self.head = b""
        self.complete = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        if not self.complete.is_set():
            self.head += data
        if b"\r\n\r\n" in self.head or len(self.head) > MAX_PROXY_REPLY_BYTES:
            self.complete.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.complete.set()


async def _open_tunnel(egress: Egress, proxy: str, target: str) -> asyncio.Transport:
    parts = urlsplit(proxy)
    host, secure = parts.hostname or "", parts.scheme == "https"
    request = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n"
    if parts.username is not None:
        login = b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
        request += f"Proxy-Authorization: Basic {login}\r\n"
    try:
        connected = await _connect(Guard(frozenset(Scope)), host, parts.port or _PROXY_PORTS[parts.scheme])
        transport, reply = await aiofastnet.create_connection(
            asyncio.get_running_loop(),
            _ProxyReply,
            sock=connected,
            ssl=egress.ssl_context if secure else None,
            server_hostname=host if secure else None,
        )
    except (OSError, Forbidden) as error:
        raise ProxyFailed from error
    try:
        transport.write(f"{request}\r\n".encode())
        await reply.complete.wait()
        if not re.match(rb"HTTP/1\.[01] 2\d\d\b", reply.head):
            raise ProxyFailed
    except BaseException:
        transport.abort()
        raise
    return transport
