"""The server's side of one connection: HTTP/2 through h2, HTTP/1.1 through h11."""

import asyncio
import socket
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable
from http.client import responses

import h2.config
import h2.connection
import h2.events
import h2.exceptions
import h11
from h2.errors import ErrorCodes
from h2.settings import SettingCodes, Settings
from hyperframe.frame import GoAwayFrame

from pombo_client.testing.emulators.records import Connection, Request, Response

MAX_BODY_BYTES = 64 * 1024
"""A body is cut here, which is still far too large for every service."""
_LINGER_SECONDS = 1
"""Closing while the sender still writes would reset the connection, and lose our last answers."""


class Wire(ABC):
    def __init__(
        self, transport: asyncio.Transport, record: Connection, on_request: Callable[["Wire", Request], None]
    ) -> None:
        self.record = record
        self.frozen = False
        self._transport = transport
        self._on_request = on_request
        self._streams: dict[int, Request] = {}

    def awaits(self, request: Request) -> bool:
        """Whether the sender can still get an answer to this request."""
        alive = not (self.frozen or self._transport.is_closing())
        return alive and self.record.open and self._streams.get(request.stream_id) is request

    def reset(self) -> None:
        if self.record.open and not self._transport.is_closing():
            self.record.open = False
            no_linger = struct.pack("ii", 1, 0)
            self._transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, no_linger
            )
        self._transport.abort()

    def freeze(self) -> None:
        self.frozen = True

    def limit_streams(self, count: int) -> None:  # noqa: B027
        """HTTP/1.1 has no streams."""

    def go_away(self, error_code: int, debug_data: bytes, unprocessed: Request | None = None) -> None:
        self._transport.close()

    def refuse(self, request: Request, error_code: int) -> None:
        self._transport.close()

    @abstractmethod
    def receive(self, data: bytes) -> None: ...

    @abstractmethod
    def respond(self, request: Request, response: Response) -> None: ...

    def _write(self, data: bytes | None) -> None:
        if data and not self.frozen and self.record.open and not self._transport.is_closing():
            self._transport.write(data)

    def _open(self, request: Request) -> None:
        self._streams[request.stream_id] = request
        self.record.peak_streams = max(self.record.peak_streams, len(self._streams))

    def _add_body(self, stream_id: int, data: bytes) -> None:
        if request := self._streams.get(stream_id):
            request.body = (request.body + data)[:MAX_BODY_BYTES]


def _headers_of(response: Response) -> list[tuple[str, str]]:
    named = {name.lower(): value for name, value in response.headers.items()}
    return list({"content-length": str(len(response.body)), **named}.items())


class Http1(Wire):
    def __init__(
        self, transport: asyncio.Transport, record: Connection, on_request: Callable[[Wire, Request], None]
    ) -> None:
        super().__init__(transport, record, on_request)
        self._http = h11.Connection(h11.SERVER)

    def receive(self, data: bytes) -> None:
        self._http.receive_data(data)
        self._read()

    def respond(self, request: Request, response: Response) -> None:
        del self._streams[0]
        head = h11.Response(
            status_code=response.status,
            headers=_headers_of(response),
            reason=responses.get(response.status, ""),
        )
        try:
            for event in (head, h11.Data(response.body), h11.EndOfMessage()):
                self._write(self._http.send(event))
            self._http.start_next_cycle()
        except h11.LocalProtocolError:
            # The sender asked us to close, or a script gave a length that its body does not have.
            self._transport.close()
        else:
            asyncio.get_running_loop().call_soon(self._read)

    def _read(self) -> None:
        try:
            while isinstance(event := self._http.next_event(), h11.Request | h11.Data | h11.EndOfMessage):
                self._handle(event)
        except h11.RemoteProtocolError as error:
            self.record.faults.append(str(error))
            self._transport.close()

    def _handle(self, event: h11.Request | h11.Data | h11.EndOfMessage) -> None:
        if isinstance(event, h11.Request):
            headers = [(name.decode(), value.decode("latin-1")) for name, value in event.headers]
            host = dict(headers).get("host", "")
            self._open(Request(event.method.decode(), host, event.target.decode(), headers, self.record))
        elif isinstance(event, h11.Data):
            self._add_body(0, event.data)
        else:
            self._on_request(self, self._streams[0])


class _Unenforced(Settings):
    """h2 ends the connection over one stream too many. The real services refuse only that stream."""

    max_concurrent_streams = 2**31


class Http2(Wire):
    def __init__(
        self,
        transport: asyncio.Transport,
        record: Connection,
        on_request: Callable[[Wire, Request], None],
        max_streams: int,
    ) -> None:
        super().__init__(transport, record, on_request)
        self._http = h2.connection.H2Connection(h2.config.H2Configuration(False, header_encoding="latin-1"))
        self._http.local_settings = _Unenforced(False, {SettingCodes.MAX_CONCURRENT_STREAMS: max_streams})
        self._limit: int | None = None
        self._unacknowledged = [max_streams]
        self._unsent: dict[int, bytes] = {}
        self._highest_processed = 0
        self._last_stream: int | None = None
        self._http.initiate_connection()
        self._flush()

    def limit_streams(self, count: int) -> None:
        if self.record.open and not self._transport.is_closing():
            self._unacknowledged.append(count)
            self._http.update_settings({SettingCodes.MAX_CONCURRENT_STREAMS: count})
            self._flush()

    def receive(self, data: bytes) -> None:
        try:
            events = self._http.receive_data(data)
        except h2.exceptions.ProtocolError as error:
            self.record.faults.append(f"{type(error).__name__}: {error}")
            self._close()
            return
        if any(isinstance(event, h2.events.ConnectionTerminated) for event in events):
            self._close()
            return
        # Answer only after the whole batch, or streams that came together would never count as parallel.
        for request in [request for event in events if (request := self._handle(event))]:
            if self.awaits(request):
                self._on_request(self, request)
                if self.awaits(request):
                    self._highest_processed = max(self._highest_processed, request.stream_id)
        self._flush()

    def respond(self, request: Request, response: Response) -> None:
        self._http.send_headers(
            request.stream_id, [(":status", str(response.status)), *_headers_of(response)]
        )
        self._unsent[request.stream_id] = response.body
        self._highest_processed = max(self._highest_processed, request.stream_id)
        self._flush()

    def refuse(self, request: Request, error_code: int) -> None:
        del self._streams[request.stream_id]
        self._reset_stream(request.stream_id, error_code)
        self._flush()

    def go_away(self, error_code: int, debug_data: bytes, unprocessed: Request | None = None) -> None:
        if self._last_stream is None:
            last = self._last_stream = self._highest_processed
            self._streams = {number: request for number, request in self._streams.items() if number <= last}
            # h2's own GOAWAY would stop us from answering the streams that are still open.
            frame = GoAwayFrame(0, last_stream_id=last, error_code=error_code, additional_data=debug_data)
            self._write(self._http.data_to_send() + frame.serialize())
        if unprocessed and self.awaits(unprocessed):
            self.refuse(unprocessed, ErrorCodes.REFUSED_STREAM)
        self._flush()

    def _handle(self, event: h2.events.Event) -> Request | None:
        match event:
            case h2.events.RequestReceived():
                self._admit(event.stream_id, [(str(name), str(value)) for name, value in event.headers])
            case h2.events.DataReceived():
                self._add_body(event.stream_id, event.data)
                self._http.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            case h2.events.StreamEnded():
                return self._streams.get(event.stream_id)
            case h2.events.StreamReset():
                self._streams.pop(event.stream_id, None)
                self._unsent.pop(event.stream_id, None)
            case h2.events.SettingsAcknowledged() if self._unacknowledged:
                self._limit = self._unacknowledged.pop(0)
            case h2.events.PingReceived():
                self.record.pings += 1
        return None

    def _admit(self, stream_id: int, fields: list[tuple[str, str]]) -> None:
        if self._last_stream is not None:
            return
        if len(self._streams) >= max([self._limit or 0, *self._unacknowledged]):
            self.record.overruns += self._limit is not None
            self._reset_stream(stream_id, ErrorCodes.REFUSED_STREAM)
            return
        named = dict(fields)
        headers = [field for field in fields if not field[0].startswith(":")]
        authority = named.get(":authority") or named.get("host", "")
        path = named.get(":path", "")
        self._open(Request(named[":method"], authority, path, headers, self.record, stream_id=stream_id))

    def _reset_stream(self, stream_id: int, error_code: int) -> None:
        stream = self._http.streams.get(stream_id)
        if stream and not stream.closed:
            self._http.reset_stream(stream_id, error_code)

    def _flush(self) -> None:
        for stream_id in list(self._unsent):
            self._send_body(stream_id)
        self._write(self._http.data_to_send())
        if self._last_stream is not None and not self._streams:
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._close)

    def _send_body(self, stream_id: int) -> None:
        body = self._unsent.pop(stream_id)
        while body:
            room = min(self._http.local_flow_control_window(stream_id), self._http.max_outbound_frame_size)
            if room <= 0:
                self._unsent[stream_id] = body
                return
            self._http.send_data(stream_id, body[:room])
            body = body[room:]
        self._http.end_stream(stream_id)
        self._streams.pop(stream_id, None)

    def _close(self) -> None:
        self._write(self._http.data_to_send())
        if self.record.open and not self._transport.is_closing():
            self._transport.close()
