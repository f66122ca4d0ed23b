"""What all emulated services share: the listener, the records, the script and the devices."""

import asyncio
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

from pombo_client.testing.emulators.records import Connection, Push, Rejected, Request, Response
from pombo_client.testing.emulators.script import (
    Delay,
    Freeze,
    GoAway,
    Refuse,
    Reply,
    Reset,
    Scriptable,
    Stall,
    Step,
)
from pombo_client.testing.emulators.tls import Authority
from pombo_client.testing.emulators.wire import Http1, Http2, Wire

Clock = Callable[[], float]
LOOPBACK = "127.0.0.1"


class NoPush(AssertionError):
    """A wait for a push ran out."""


class Device(Scriptable):
    """One app install or browser, as its push service knows it."""

    def __init__(self, service: "Service", token: str, subscription: dict[str, Any]) -> None:
        super().__init__(service.loop)
        self.service = service
        self.token = token
        """For Web Push, the endpoint's path and query."""
        self.subscription = subscription
        """The JSON object that an app registers."""
        self.requests: list[Request] = []
        """Every attempt, accepted or not."""
        self.pushes: list[Push] = []
        self.gone_at: float | None = None
        self._taken = 0
        self._arrived = asyncio.Event()
        service.devices[token] = self

    def uninstall(self) -> None:
        """From now on the service says that this device is gone."""
        self.gone_at = self.service.now()

    def deliver(self, data: bytes, request: Request) -> None:
        self.pushes.append(Push(data, request))
        self._arrived.set()

    @property
    def unread(self) -> list[Push]:
        """The pushes that `next_push` has not returned yet."""
        return self.pushes[self._taken :]

    async def next_push(self, timeout: float = 10) -> Push:
        """The oldest unread push. Raises `NoPush`, which says what the service saw."""
        try:
            async with asyncio.timeout(timeout):
                while self._taken == len(self.pushes):
                    self._arrived.clear()
                    await self._arrived.wait()
        except TimeoutError:
            raise NoPush(f"no push within {timeout:g} s: {self.last_attempt()}") from None
        self._taken += 1
        return self.pushes[self._taken - 1]

    def last_attempt(self) -> str:
        name = self.service.name
        if not self.requests:
            return f"{name} has had no request for this device"
        last = self.requests[-1]
        if last.rejection:
            return f"{name} answered {last.status or 'nothing'}: {last.rejection}"
        return f"{name} has had no new request" if last.status else f"{name} has not answered a request"


class Service(Scriptable, ABC):
    name: str
    method = "POST"
    alpn: tuple[str, ...] = ("h2", "http/1.1")
    max_streams = 100
    """What a new connection is told. `limit_streams` also tells the open ones."""
    _repeated_header: str | None = None

    def __init__(self, authority: Authority, now: Clock, host: str = LOOPBACK) -> None:
        super().__init__(asyncio.get_running_loop())
        self.now = now
        self.host = host
        self.port = 0
        self.devices: dict[str, Device] = {}
        self.requests: list[Request] = []
        self.connections: list[Connection] = []
        self._context = authority.server_context(host, list(self.alpn))
        self._server: asyncio.Server | None = None
        self._wires: dict[Connection, Wire] = {}
        self._held: set[asyncio.Task[None]] = set()

    @property
    def authority(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        return f"https://{self.authority}"

    @property
    def rejections(self) -> list[str]:
        """Why each request was turned down, by the rules or by the script."""
        return [request.rejection for request in self.requests if request.rejection]

    @property
    def pushes(self) -> list[Push]:
        return [push for device in list(self.devices.values()) for push in device.pushes]

    async def start(self) -> None:
        """Listen; after `stop`, on the same port."""
        listener = socket.create_server((LOOPBACK, self.port), backlog=1024)
        self.port = listener.getsockname()[1]
        self._server = await asyncio.get_running_loop().create_server(
            lambda: _Protocol(self), sock=listener, ssl=self._context, backlog=1024
        )

    async def stop(self) -> None:
        """Reset every connection and refuse new ones."""
        if self._server:
            self._server.close()
            self._server = None
        self.reset_connections()
        for task in self._held:
            task.cancel()
        await asyncio.gather(*self._held, asyncio.sleep(0), return_exceptions=True)

    def reset_connections(self) -> None:
        self._on_wires(Wire.reset)

    def freeze_connections(self) -> None:
        """`Freeze` every open connection. New ones work."""
        self._on_wires(Wire.freeze)

    def go_away(self, error_code: int = 0, debug_data: bytes = b"") -> None:
        """Send GOAWAY on every open connection."""
        self._on_wires(lambda wire: wire.go_away(error_code, debug_data))

    def limit_streams(self, count: int) -> None:
        self.max_streams = count
        self._on_wires(lambda wire: wire.limit_streams(count))

    def _on_wires(self, act: Callable[[Wire], None]) -> None:
        for wire in list(self._wires.values()):
            self._on_loop(partial(act, wire))

    @abstractmethod
    def _token_in(self, request: Request) -> str:
        """The key in `devices` that a request is aimed at, however wrong the rest of it is."""

    @abstractmethod
    def _accept(self, request: Request, device: Device | None) -> Response:
        """Check the request and deliver it, or raise `Rejected`."""

    @abstractmethod
    def _error(self, status: int, reason: str | int | None, message: str) -> Response:
        """An error in this service's format."""

    def _first_limit(self) -> int:
        return self.max_streams

    def _connected(self, transport: asyncio.Transport) -> Wire:
        protocol = transport.get_extra_info("ssl_object").selected_alpn_protocol() or "http/1.1"
        record = Connection(len(self.connections) + 1, protocol)
        self.connections.append(record)
        wire = self._wires[record] = (
            Http2(transport, record, self._receive, self._first_limit())
            if protocol == "h2"
            else Http1(transport, record, self._receive)
        )
        if protocol not in self.alpn:
            record.faults.append(f"{self.name} speaks only HTTP/2")
        if record.faults or self._server is None:
            wire.reset()
        return wire

    def _receive(self, wire: Wire, request: Request) -> None:
        request.at = self.now()
        self.requests.append(request)
        device = self.devices.get(self._token_in(request))
        steps, healed = self.next_steps(), self.healed
        if device:
            device.requests.append(request)
            if not steps:
                steps, healed = device.next_steps(), device.healed
        if steps and isinstance(steps[0], Delay | Stall):
            task = asyncio.create_task(self._hold(wire, request, device, steps, healed))
            self._held.add(task)
            task.add_done_callback(self._held.discard)
        else:
            self._act(wire, request, device, steps[0] if steps else None)

    async def _hold(
        self,
        wire: Wire,
        request: Request,
        device: Device | None,
        steps: tuple[Step, ...],
        healed: asyncio.Event,
    ) -> None:
        while steps and isinstance(step := steps[0], Delay | Stall):
            await (asyncio.sleep(step.seconds) if isinstance(step, Delay) else healed.wait())
            steps = steps[1:]
        if wire.awaits(request):
            self._act(wire, request, device, steps[0] if steps else None)

    def _act(self, wire: Wire, request: Request, device: Device | None, step: Step | None) -> None:
        if step:
            request.rejection = f"scripted {type(step).__name__}"
        match step:
            case Freeze():
                wire.freeze()
            case Reset():
                wire.reset()
            case GoAway():
                wire.go_away(step.error_code, step.debug_data, request)
            case Refuse():
                wire.refuse(request, step.error_code)
            case Reply():
                self._respond(wire, request, self._scripted(step))
            case _:
                self._respond(wire, request, self._judge(request, device))

    def _respond(self, wire: Wire, request: Request, response: Response) -> None:
        request.status = response.status
        wire.respond(request, response)

    def _scripted(self, reply: Reply) -> Response:
        if reply.body is not None or reply.status < 400:
            return Response(reply.status, reply.headers, reply.body or b"")
        response = self._error(reply.status, reply.reason, reply.message)
        return replace(response, headers={**response.headers, **reply.headers})

    def _judge(self, request: Request, device: Device | None) -> Response:
        try:
            if request.method != self.method:
                raise Rejected(405, None, f"the method is not {self.method}")
            if request.authority.lower() not in (self.authority, self.host):
                raise Rejected(421, None, f"the request names a host other than {self.authority}")
            if len(request.headers) != len(request.header_list):
                raise Rejected(400, self._repeated_header, "a header is repeated")
            return self._accept(request, device)
        except Rejected as rejected:
            request.rejection = rejected.message
            return self._error(rejected.status, rejected.reason, rejected.message)


class _Protocol(asyncio.Protocol):
    def __init__(self, service: Service) -> None:
        self._service = service

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._wire = self._service._connected(cast(asyncio.Transport, transport))

    def data_received(self, data: bytes) -> None:
        if self._wire.record.open and not self._wire.frozen:
            self._wire.receive(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._wire.record.open = False
        del self._service._wires[self._wire.record]
