"""One HTTP/2 connection. libnghttp2 does the framing; this is the only module that imports its binding."""

import asyncio
from collections.abc import Sequence
from itertools import takewhile
from time import monotonic

import msgspec
import ngh2
from ngh2 import DataReceived, ResponseReceived, StreamClosed

from pombo_push.net.batch import MAX_REPLY_BYTES, Batch, Fault, Header
from pombo_push.net.channel import Channel, Owner
from pombo_push.net.route import Limits
from pombo_push.net.web import Reply

UnindexedHeader = ngh2.NeverIndexedHeader
"""For a value that differs in every request, which would only churn HPACK's table."""

MAX_STREAMS = 1000
MAX_HEADER_BYTES = 16 * 1024
PING_SHARE_OF_TIMEOUT = 0.25
# What a server may send before we next speak: so much for each open stream, and once more for itself.
BYTES_PER_STREAM = 64 * 1024
# A busy connection is read at intervals. Each read and the write after it cost as much as several
# pushes, so replies are taken in bunches, for a delay below a round trip.
BUSY_STREAMS = 32
READ_PAUSE_SECONDS = 0.016
# Frames are made and read a few at a time, so that each step reuses memory that is still in the CPU's cache.
REQUESTS_PER_STEP = 16
BYTES_PER_STEP = 2048

_CONFIGURATION = ngh2.Configuration(max_inbound_header_list_size=MAX_HEADER_BYTES)
_SETTINGS = {ngh2.Setting.ENABLE_PUSH: 0, ngh2.Setting.INITIAL_WINDOW_SIZE: 2 * MAX_REPLY_BYTES}
_CONNECTION_WINDOW = 1024 * 1024


class _Stream(msgspec.Struct, gc=False):
    batch: Batch
    index: int
    written_at: float
    headers: Sequence[Header] = ()
    body: bytes = b""


class Http2(Channel, asyncio.Protocol):
    def __init__(self, owner: Owner, limits: Limits) -> None:
        super().__init__(owner, monotonic())
        self.closed = False
        self._limits = limits
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport | None = None
        self._session = ngh2.Connection(ngh2.Role.CLIENT, _CONFIGURATION)
        self._session.initiate_connection(_SETTINGS)
        self._session.set_local_window_size(_CONNECTION_WINDOW)
        self._streams: dict[int, _Stream] = {}  # Oldest first.
        self._greeted = asyncio.Event()
        self._allowance = BYTES_PER_STREAM
        self._read_at = self._replied_at = self.used_at
        self._pinged_at = 0.0

    async def start(self, transport: asyncio.Transport) -> None:
        """Wait for the server's SETTINGS, since APNs allows a single stream at first."""
        self._transport = transport
        self._flush()
        await self._greeted.wait()

    @property
    def load(self) -> int:
        return len(self._streams)

    def write(self, batch: Batch, indices: range) -> None:
        session, streams = self._session, self._streams
        self.used_at = now = monotonic()
        stream_id, frames = 0, []
        for index, headers, body in batch.requests(indices):
            stream_id = session.send_request(headers)
            session.send_data(stream_id, body, end_stream=True)
            streams[stream_id] = _Stream(batch, index, now)
            if not index % REQUESTS_PER_STEP:
                frames.append(session.data_to_send())
        self._allowance = (len(streams) + 1) * BYTES_PER_STREAM
        self._flush(*frames)
        if stream_id > self._limits.last_stream_id:
            self.retire()

    def data_received(self, data: bytes) -> None:
        self._read_at = monotonic()
        self._allowance -= len(data)
        if self._allowance < 0:
            self.close()
        for start in range(0, len(data), BYTES_PER_STEP):
            self._receive(data[start : start + BYTES_PER_STEP])
        self._flush()
        self.owner.wake()
        if len(self._streams) >= BUSY_STREAMS and self._transport:
            self._transport.pause_reading()
            self._loop.call_later(READ_PAUSE_SECONDS, self._resume_reading)

    def connection_lost(self, exc: Exception | None) -> None:
        self.close()

    def tick(self, now: float) -> None:
        timeout = self._limits.timeout
        late = list(takewhile(lambda item: now - item[1].written_at >= timeout, self._streams.items()))
        if late and self._replied_at < late[-1][1].written_at:
            self.retire(faulty=True)  # Not one slow device: nothing has been answered since.
        for stream_id, _ in late:
            self._abandon(stream_id, Fault.TIMEOUT)
        if not self.retired:
            self._check_pulse(now)
        self._flush()

    def close(self) -> None:
        if self.closed:
            return
        self.retire(faulty=bool(self._streams) or not self.has_answered)
        self.closed = True
        self._greeted.set()
        streams, self._streams = self._streams, {}
        for stream in streams.values():
            self._conclude(stream, Fault.LOST)
        if self._transport:
            self._transport.abort()  # A TLS shutdown would wait on a server that may be dead.
            self._transport = None

    def _resume_reading(self) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.resume_reading()

    def _receive(self, data: bytes) -> None:
        if self.closed:
            return
        try:
            self._session.receive_data(data)
        except ngh2.NGH2Error:
            self._handle(self._session.events())  # Replies ahead of the bad frame still count.
            self.close()
        else:
            self._handle(self._session.events())

    def _handle(self, events: list[ngh2.Event]) -> None:
        """The hot path, so the three events of an accepted push are handled in line."""
        streams = self._streams
        accepted: dict[Batch, int] = {}
        for event in events:
            if type(event) is StreamClosed:
                if (stream := streams.pop(event.stream_id, None)) is None:
                    continue
                batch, headers = stream.batch, stream.headers
                if (
                    headers
                    and headers[0] == batch.success
                    and not (batch.caveat and batch.caveat in dict(headers))
                ):
                    accepted[batch] = accepted.get(batch, 0) + 1
                else:
                    self._on_closed(stream, event.error_code)
            elif type(event) is ResponseReceived:
                if (stream := streams.get(event.stream_id)) is not None:
                    stream.headers = event.headers
            elif type(event) is DataReceived:
                self._on_data(event)
            else:
                self._on_control(event)
        if accepted:
            self._note_reply(accepted=True)
        for batch, count in accepted.items():
            batch.accept(count)

    def _on_data(self, event: DataReceived) -> None:
        if event.data and (stream := self._streams.get(event.stream_id)) is not None:
            stream.body += event.data
            if len(stream.body) > MAX_REPLY_BYTES:
                self._abandon(event.stream_id, Fault.RESET)

    def _on_closed(self, stream: _Stream, error_code: int) -> None:
        # libnghttp2 also reports as refused the streams beyond a GOAWAY's last id.
        if error_code == ngh2.ErrorCode.REFUSED_STREAM and not stream.headers:
            self.owner.resend(stream.batch, stream.index)
        else:
            self._conclude(stream, Fault.RESET)

    def _on_control(self, event: ngh2.Event) -> None:
        if isinstance(event, ngh2.SettingsReceived):
            default = self.limit if self._greeted.is_set() else MAX_STREAMS
            self.limit = min(event.settings.get(ngh2.Setting.MAX_CONCURRENT_STREAMS, default), MAX_STREAMS)
            self._greeted.set()
        elif isinstance(event, ngh2.GoAwayReceived):
            self.retire(faulty=bool(event.error_code) or not (self.has_answered or event.last_stream_id))

    def _conclude(self, stream: _Stream, fault: Fault) -> None:
        """Settle a stream by its status if one came, however the stream ended."""
        if not stream.headers:
            stream.batch.fail([stream.index], fault)
            return
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in stream.headers}
        reply = Reply(int(headers.pop(":status")), headers, stream.body[:MAX_REPLY_BYTES])
        self._note_reply(accepted=reply.status < 300)
        if not stream.batch.answer(stream.index, reply):
            self.retire(faulty=True)
        stream.batch.settle(1)

    def _note_reply(self, *, accepted: bool) -> None:
        self.has_answered = True
        self._replied_at = self._read_at
        self.owner.heard(accepted=accepted)

    def _abandon(self, stream_id: int, fault: Fault) -> None:
        self._conclude(self._streams.pop(stream_id), fault)
        self.owner.wake()
        try:
            self._session.reset_stream(stream_id)
        except ngh2.NGH2Error:
            self.retire(faulty=True)

    def _check_pulse(self, now: float) -> None:
        """Ping a silent server. If it stays silent, new pushes go elsewhere while the open ones time out."""
        patience = self._limits.timeout * PING_SHARE_OF_TIMEOUT
        if self._pinged_at > self._read_at:
            if now - self._pinged_at >= patience:
                self.retire(faulty=True)
            return
        due = self._read_at + self._limits.idle_ping
        if oldest := next(iter(self._streams.values()), None):
            due = min(due, max(self._read_at, oldest.written_at) + patience)
        if now >= due:
            self._pinged_at = now
            self._allowance = max(self._allowance, BYTES_PER_STREAM)
            self._session.ping()

    def _flush(self, *frames: bytes) -> None:
        if self._transport is None or self._transport.is_closing():
            return
        try:
            data = b"".join((*frames, self._session.data_to_send()))
            usable = self._session.can_send_request
        except ngh2.NGH2Error:
            self.close()
            return
        if data:
            self._transport.write(data)
        if events := self._session.events():
            self._handle(events)
        if not usable and not self._session.want_read:
            self.close()  # The library has ended the session, after a GOAWAY of either side.
        elif not usable:
            self.retire()
