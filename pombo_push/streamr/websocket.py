"""Websockets: dialling behind the address guard, and listening without letting strangers pile up."""

import asyncio
import errno
import logging
import os
import socket
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp import WSMsgType, web
from yarl import URL

from pombo_push.errors import ConfigError, Unavailable
from pombo_push.net.guard import Forbidden, Guard
from pombo_push.net.web import Egress
from pombo_push.streamr.bounded import Sweeper
from pombo_push.streamr.config import Address
from pombo_push.streamr.schema import MAX_FRAME_BYTES

CLOSE_SECONDS = 1.0
NEXT_ADDRESS_SECONDS = 3.0  # How long one address of a name may keep us from trying its next.
SWEEP_EVERY = 256
MAX_ARRIVALS = 128  # Accepted sockets that have not yet said who they are.


class Websocket:
    kind = "websocket"

    def __init__(
        self,
        websocket: aiohttp.ClientWebSocketResponse | web.WebSocketResponse,
        transport: asyncio.Transport | None,
    ) -> None:
        self.finished = asyncio.Event()
        self._websocket = websocket
        self._transport = transport

    async def receive(self) -> bytes | None:
        try:
            message = await self._websocket.receive()
        except (ConnectionError, aiohttp.ClientError):  # It answers pings itself, which can fail.
            return None
        return message.data if message.type is WSMsgType.BINARY else None

    async def send(self, frame: bytes) -> None:
        await self._websocket.send_frame(frame, WSMsgType.BINARY)

    async def close(self) -> None:
        try:
            with suppress(OSError, aiohttp.ClientError):
                async with asyncio.timeout(CLOSE_SECONDS):
                    await self._websocket.close()
        finally:
            # An orderly close would wait for ever on a node that has stopped reading.
            if self._transport:
                self._transport.abort()
            self.finished.set()


class _Upgrade:
    """Middleware for one dial. `ws_connect` would follow a redirect to an address that nobody checked."""

    transport: asyncio.Transport | None = None

    async def __call__(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        response = await send(request)
        if response.status != 101:
            response.close()
            raise Unavailable(f"it answered HTTP {response.status}, not with a websocket")
        self.transport = response.connection and response.connection.transport
        return response


class Dialler:
    def __init__(self, egress: Egress) -> None:
        self._egress = egress
        self._sweeper = Sweeper(SWEEP_EVERY)
        self._connector = aiohttp.TCPConnector(limit=0)

    async def dial(
        self, address: Address, guard: Guard, query: str = "", *, verify: bool = True
    ) -> Websocket:
        """Raises `Unavailable`, in words that hold no address."""
        try:
            *others, last = await guard.resolve(address.host, address.port)
        except Forbidden as error:
            raise Unavailable(str(error)) from None
        except OSError:
            raise Unavailable("its name does not resolve") from None
        for ip in others:
            with suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(NEXT_ADDRESS_SECONDS):
                    return await self._open(address, ip, query, verify)
        return await self._open(address, last, query, verify)

    async def _open(self, address: Address, ip: str, query: str, verify: bool) -> Websocket:
        url = URL.build(scheme="wss" if address.tls else "ws", host=ip, port=address.port, query_string=query)
        self._sweeper.count_connection()
        upgrade = _Upgrade()
        options: dict[str, Any] = {"headers": {"Host": address.authority}}
        if address.tls:
            options |= {"ssl": verify and self._egress.ssl_context, "server_hostname": address.host}
            options["proxy"] = self._egress.proxy_for(str(address))
        try:
            async with aiohttp.ClientSession(
                connector=self._connector,
                connector_owner=False,
                cookie_jar=aiohttp.DummyCookieJar(),
                middlewares=[upgrade],
            ) as session:
                websocket = await session.ws_connect(url, max_msg_size=MAX_FRAME_BYTES, **options)
        except ssl.SSLCertVerificationError:
            raise Unavailable("its certificate is not trusted") from None
        except (aiohttp.ClientError, OSError, ValueError):
            raise Unavailable("it cannot be connected to") from None
        return Websocket(websocket, upgrade.transport)

    async def close(self) -> None:
        await self._connector.close()


Greeter = Callable[[Websocket, str, str], Awaitable[bool]]
"""Takes a new websocket, the action that it asks for and its IP address. True if it keeps the websocket."""


class Listener:
    def __init__(self, listen: tuple[str, int], handshake_seconds: float) -> None:
        """Binds at once. Raises `ConfigError`."""
        family = socket.AF_INET6 if ":" in listen[0] else socket.AF_INET
        try:
            self._socket = socket.create_server(listen, family=family)
        except OSError as error:
            taken = error.errno == errno.EADDRINUSE
            cause = "the port is in use" if taken else os.strerror(max(error.errno or 0, 0) or errno.EINVAL)
            raise ConfigError(
                f"STREAMR_LISTEN: cannot listen on {listen[0]}:{listen[1]} ({cause}); choose another address"
            ) from None
        self.host, self.port = self._socket.getsockname()[:2]
        self._handshake_seconds = handshake_seconds
        self._arrivals: dict[web.RequestHandler, asyncio.TimerHandle] = {}
        self._server: asyncio.Server | None = None
        self._sweeper = Sweeper(SWEEP_EVERY)

    async def start(self, greet: Greeter) -> None:
        self._greet = greet
        # aiohttp would log the address and words of whoever sends bad HTTP.
        silent = logging.Logger(__name__, logging.CRITICAL + 1)
        self._http = web.Server(self._handle, access_log=None, logger=silent, lingering_time=0)
        self._server = await asyncio.get_running_loop().create_server(self._accept, sock=self._socket)

    def _accept(self) -> web.RequestHandler:
        """The oldest arrival makes way for the newest: an honest node needs only a moment."""
        if len(self._arrivals) >= MAX_ARRIVALS:
            self._turn_away(next(iter(self._arrivals)))
        self._sweeper.count_connection()
        handler = self._http()
        deadline = asyncio.get_running_loop().call_later(self._handshake_seconds, self._turn_away, handler)
        self._arrivals[handler] = deadline
        return handler

    def _turn_away(self, handler: web.RequestHandler) -> None:
        self._arrivals.pop(handler).cancel()
        if handler.transport:
            handler.transport.abort()
        else:  # It has gone, or came in the same burst as its evictor and is about to get its transport.
            asyncio.get_running_loop().call_later(CLOSE_SECONDS, _abort, handler)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        response = web.WebSocketResponse(max_msg_size=MAX_FRAME_BYTES, compress=False, timeout=CLOSE_SECONDS)
        # Streamr has no subprotocol, and aiohttp would log one with the address that asked for it.
        if "Sec-WebSocket-Protocol" in request.headers or not response.can_prepare(request):
            return web.Response(status=426, text="This is a Streamr node. It speaks only websocket.\n")
        await response.prepare(request)
        websocket = Websocket(response, request.transport)
        # The header can be forged, but the address is only told back, or dialled behind the guard.
        ip = request.headers.get("X-Real-IP") or request.remote or ""
        kept = await self._greet(websocket, request.query.get("action", ""), ip)
        if deadline := self._arrivals.pop(request.protocol, None):
            deadline.cancel()
        await (websocket.finished.wait() if kept else websocket.close())
        return response

    def stop_accepting(self) -> None:
        (self._server or self._socket).close()
        for handler in list(self._arrivals):
            self._turn_away(handler)

    async def close(self) -> None:
        if self._server:
            await self._http.shutdown(CLOSE_SECONDS)


def _abort(handler: web.RequestHandler) -> None:
    if handler.transport:
        handler.transport.abort()
