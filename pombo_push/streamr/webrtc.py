"""A WebRTC data channel through aiortc. The only module that imports it, and loaded only on first need."""

import asyncio
import logging
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from aioice.ice import get_host_addresses
from aiortc import (
    RTCConfiguration,
    RTCDataChannel,
    RTCIceCandidate,
    RTCIceServer,
    RTCPeerConnection,
    RTCSessionDescription,
)
from aiortc.sdp import candidate_from_sdp

from pombo_push.net.guard import Guard, Scope
from pombo_push.streamr.config import MAX_PORT, IceServer
from pombo_push.streamr.link import FRAME_OVERHEAD_BYTES
from pombo_push.streamr.schema import MAX_FRAME_BYTES

LABEL = "streamrDataChannel"
MAX_UNREAD_BYTES = 2 * MAX_FRAME_BYTES
MAX_UNSENT_BYTES = 128 * 1024
MAX_CANDIDATES = 32
FLUSH_SECONDS = 0.2

# Both libraries log peers' addresses, and have no way to be given another logger.
for _library in ("aioice", "aiortc"):
    logging.getLogger(_library).setLevel(logging.CRITICAL + 1)


def checked_candidate(line: str, guard: Guard) -> RTCIceCandidate | None:
    """The candidate, if we may send to it. Names never pass: resolving `.local` would query our network."""
    try:
        candidate = candidate_from_sdp(line.strip().removeprefix("a=").removeprefix("candidate:"))
    except (AssertionError, ValueError, IndexError):
        return None
    usable = (
        candidate.protocol.lower() == "udp" and candidate.component == 1 and 0 < candidate.port <= MAX_PORT
    )
    candidate.sdpMLineIndex = 0
    return candidate if usable and guard.allows(candidate.ip) else None


def split_description(sdp: str) -> tuple[str, list[str]]:
    """A description without its candidates, which aiortc would dial unchecked, and those candidates."""
    lines = sdp.splitlines()
    if [line.split(" ")[0] for line in lines if line.startswith("m=")] != ["m=application"]:
        raise ConnectionError("the description is not of one data channel")
    kept = [line for line in lines if not line.startswith(("a=candidate", "a=end-of-candidates"))]
    return "\r\n".join([*kept, ""]), [line for line in lines if line.startswith("a=candidate:")]


@contextmanager
def _strangers_input() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # aiortc has no error of its own for a bad description: it raises whatever its parser runs into.
        raise ConnectionError("the description is not usable") from error


class DataChannel:
    kind = "webrtc"

    def __init__(self, guard: Guard, servers: Sequence[IceServer], gather_seconds: float) -> None:
        self._guard = guard
        self._gather_seconds = gather_seconds
        ice_servers = [RTCIceServer(server.url, server.username, server.password) for server in servers]
        self._connection = RTCPeerConnection(RTCConfiguration(ice_servers))
        self._connection.on("datachannel", self._attach)
        self._connection.on("connectionstatechange", self._on_state)
        self._channel: RTCDataChannel | None = None
        self._inbox: deque[bytes] = deque()
        self._unread = 0
        self._ended = False
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()

    async def offer(self) -> str:
        self._attach(self._connection.createDataChannel(LABEL))
        await self._gather()
        await self._connection.setLocalDescription(await self._connection.createOffer())
        return self._connection.localDescription.sdp

    async def answer(self, offer: str) -> str:
        await self._describe_remote(offer, "offer")
        await self._gather()
        with _strangers_input():
            await self._connection.setLocalDescription(await self._connection.createAnswer())
        return self._connection.localDescription.sdp

    async def take_answer(self, answer: str) -> None:
        await self._describe_remote(answer, "answer")

    async def _describe_remote(self, sdp: str, role: str) -> None:
        bare, candidates = split_description(sdp)
        with _strangers_input():
            await self._connection.setRemoteDescription(RTCSessionDescription(bare, role))
        for line in candidates[:MAX_CANDIDATES]:
            await self.add_candidate(line)

    async def add_candidate(self, line: str) -> None:
        if candidate := checked_candidate(line, self._guard):
            await self._connection.addIceCandidate(candidate)

    async def _gather(self) -> None:
        """Gather in aioice's place, which skips loopback and would wait 5 s for a silent STUN server."""
        if self._connection.sctp is None:
            raise ConnectionError("the description is not usable")
        addresses = ["127.0.0.1"] if Scope.LOOPBACK in self._guard.scopes else []
        if self._guard.scopes != {Scope.LOOPBACK}:
            addresses += get_host_addresses(use_ipv4=True, use_ipv6=True)
        ice = self._connection.sctp.transport.transport.iceGatherer._connection
        ice._local_candidates_start = True
        gathering = asyncio.create_task(
            ice.get_component_candidates(1, addresses, timeout=self._gather_seconds)  # type: ignore[arg-type]
        )
        try:
            ice._local_candidates += await asyncio.shield(gathering)
        finally:
            await gathering  # Cut short, it would lose track of the sockets that it has opened.
        ice._local_candidates_end = True

    def _attach(self, channel: RTCDataChannel) -> None:
        if self._channel is not None:
            self._end()
            return
        self._channel = channel
        channel.bufferedAmountLowThreshold = 0
        channel.on("message", self._on_message)
        channel.on("open", self._writable.set)
        channel.on("bufferedamountlow", self._writable.set)
        channel.on("close", self._end)
        self._writable.set()

    def _on_state(self) -> None:
        if self._connection.connectionState in ("failed", "closed"):
            self._end()

    def _on_message(self, frame: bytes | str) -> None:
        self._unread += len(frame) + FRAME_OVERHEAD_BYTES
        if isinstance(frame, str) or len(frame) > MAX_FRAME_BYTES or self._unread > MAX_UNREAD_BYTES:
            self._end()
        elif not self._ended:
            self._inbox.append(frame)
            self._readable.set()

    def _end(self) -> None:
        self._ended = True
        self._readable.set()
        self._writable.set()

    async def _ready(self, max_unsent: int) -> RTCDataChannel:
        while not self._ended:
            channel = self._channel
            if channel and channel.readyState == "open" and channel.bufferedAmount <= max_unsent:
                return channel
            self._writable.clear()
            await self._writable.wait()
        raise ConnectionError("the data channel has closed")

    async def opened(self) -> None:
        await self._ready(MAX_UNSENT_BYTES)

    async def receive(self) -> bytes | None:
        while not self._inbox:
            if self._ended:
                return None
            self._readable.clear()
            await self._readable.wait()
        frame = self._inbox.popleft()
        self._unread -= len(frame) + FRAME_OVERHEAD_BYTES
        return frame

    async def send(self, frame: bytes) -> None:
        channel = await self._ready(MAX_UNSENT_BYTES)
        with suppress(ValueError):  # Larger than the other side takes: that costs the frame, not the link.
            channel.send(frame)

    async def close(self) -> None:
        try:
            if self._channel and self._channel.bufferedAmount:
                with suppress(ConnectionError, TimeoutError):
                    async with asyncio.timeout(FLUSH_SECONDS):
                        await self._ready(0)
        finally:
            self._end()
            await self._connection.close()
