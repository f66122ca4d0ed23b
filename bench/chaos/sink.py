"""Push services that are cheap enough for a million pushes, and that fail or crawl on request.

The emulators check every rule and keep every request. These only read who is woken, and for what.
"""

import asyncio
import json
import os
import random
import ssl
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from typing import Any, NamedTuple

import http_ece
import ngh2
from cryptography.hazmat.primitives.asymmetric import ec

from pombo_push.protocol.subscription import base64url
from pombo_push.providers.credentials import public_point

KINDS = ("fcm", "apns", "webpush")


class Fault(StrEnum):
    THROTTLE = "429"
    ERROR = "5xx"
    RESET = "reset"
    """Drops the connection, with whatever replies are unsent."""
    STALL = "stall"
    """Never answers the request."""


class Push(NamedTuple):
    device: str
    tag: str
    channel_type: str
    began: int
    arrived: int


class Reply(NamedTuple):
    status: int
    body: object = None
    retry_after: int | None = None


_UNREGISTERED = {"@type": "type.googleapis.com/google.firebase.fcm.v1.FcmError", "errorCode": "UNREGISTERED"}
_ACCEPTED = {"fcm": Reply(200), "apns": Reply(200), "webpush": Reply(201)}
_GONE = {
    "fcm": Reply(404, {"error": {"details": [_UNREGISTERED]}}),
    "apns": Reply(410, {"reason": "Unregistered"}),
    "webpush": Reply(410),
}
_ERRORS = {
    Fault.THROTTLE: (Reply(429, retry_after=1), Reply(429, retry_after=3)),
    Fault.ERROR: (Reply(500), Reply(502), Reply(503), Reply(503, retry_after=2)),
}


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Sink:
    def __init__(self, kind: str, on_push: Callable[[Push], None], chance: random.Random) -> None:
        self.kind = kind
        self.live: set[str] = set()
        """Every other device is gone."""
        self.fault: tuple[Fault, float] | None = None
        """With the share of requests that it hits."""
        self.faulted: Counter[Fault] = Counter()
        self.max_streams = 100
        self.rate: float | None = None
        """Replies a second, over all connections."""
        self._on_push = on_push
        self._chance = chance
        self._busy_until = 0.0
        self._browser_key = ec.generate_private_key(ec.SECP256R1())
        self._auth = os.urandom(16)
        self._keys = {
            "p256dh": base64url(public_point(self._browser_key.public_key())),
            "auth": base64url(self._auth),
        }

    async def listen(self, context: ssl.SSLContext) -> asyncio.Server:
        loop = asyncio.get_running_loop()
        server = await loop.create_server(lambda: _Connection(self), "127.0.0.1", 0, ssl=context)
        self.authority = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        return server

    def subscription(self, device: str) -> dict[str, Any]:
        if self.kind == "webpush":
            return {"endpoint": f"https://{self.authority}/push/{device}", "keys": self._keys}
        return {f"{self.kind}Token": device}

    def wait(self) -> float:
        """How long a request that arrives now must wait for its turn."""
        if self.rate is None:
            return 0
        now = time.monotonic()
        self._busy_until = max(self._busy_until, now) + 1 / self.rate
        return self._busy_until - now

    def answer(self, path: bytes, body: bytes) -> Reply | Fault:
        if self.fault and self._chance.random() < self.fault[1]:
            fault = self.fault[0]
            self.faulted[fault] += 1
            return self._chance.choice(_ERRORS[fault]) if fault in _ERRORS else fault
        device, payload = self._read(path, body)
        if device not in self.live:
            return _GONE[self.kind]
        self._on_push(
            Push(device, payload["tag"], payload["channelType"], int(payload["timestamp"]), now_ms())
        )
        return _ACCEPTED[self.kind]

    def _read(self, path: bytes, body: bytes) -> tuple[str, dict[str, Any]]:
        if self.kind == "fcm":
            message = json.loads(body)["message"]
            return message["token"], message["data"]
        if self.kind == "webpush":
            body = http_ece.decrypt(body, private_key=self._browser_key, auth_secret=self._auth)
        return path.rpartition(b"/")[2].decode(), json.loads(body)


class _Connection(asyncio.Protocol):
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._session = ngh2.Connection(ngh2.Role.SERVER)
        self._requests: dict[int, tuple[bytes, bytearray]] = {}

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        self._session.initiate_connection({ngh2.Setting.MAX_CONCURRENT_STREAMS: self._sink.max_streams})
        self._flush()

    def connection_lost(self, exc: Exception | None) -> None:
        self._requests.clear()

    def data_received(self, data: bytes) -> None:
        self._session.receive_data(data)
        complete = []
        for event in self._session.events():
            if isinstance(event, ngh2.RequestReceived):
                self._requests[event.stream_id] = dict(event.headers)[b":path"], bytearray()
            elif isinstance(event, ngh2.DataReceived) and event.stream_id in self._requests:
                self._requests[event.stream_id][1].extend(event.data)
                complete += [event.stream_id] * event.end_stream
            elif isinstance(event, ngh2.StreamClosed):
                self._requests.pop(event.stream_id, None)
        for stream_id in complete:
            if wait := self._sink.wait():
                asyncio.get_running_loop().call_later(wait, self._answer_late, stream_id)
            else:
                self._answer(stream_id)
        self._flush()

    def _answer_late(self, stream_id: int) -> None:
        self._answer(stream_id)
        self._flush()

    def _answer(self, stream_id: int) -> None:
        if (request := self._requests.pop(stream_id, None)) is None:
            return  # The relay gave it up, or the connection has ended.
        reply = self._sink.answer(request[0], bytes(request[1]))
        if reply is Fault.RESET:
            self._requests.clear()
            self._transport.abort()
        elif isinstance(reply, Reply):
            headers = [(b":status", b"%d" % reply.status)]
            if reply.retry_after:
                headers.append((b"retry-after", b"%d" % reply.retry_after))
            self._session.send_response(stream_id, headers, end_stream=reply.body is None)
            if reply.body is not None:
                self._session.send_data(stream_id, json.dumps(reply.body).encode(), end_stream=True)

    def _flush(self) -> None:
        with suppress(ngh2.NGH2Error):
            if (data := self._session.data_to_send()) and not self._transport.is_closing():
                self._transport.write(data)
