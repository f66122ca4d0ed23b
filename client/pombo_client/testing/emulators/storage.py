"""A Streamr storage node, as far as a woken device uses one."""

import re
from typing import Any
from urllib.parse import parse_qsl, unquote

from coincurve import PublicKey
from sha3 import keccak_256

from pombo_client.testing.emulators.records import Rejected, Request, Response
from pombo_client.testing.emulators.service import Clock, Device, Service
from pombo_client.testing.emulators.tls import Authority

_ROUTE = re.compile(r"/streams/([^/]+)/data/partitions/0/last\?(.*)")
_MAX_SKEW_MS = 5 * 60 * 1000


class StorageNode(Service):
    name = "the storage node"
    method = "GET"

    def __init__(self, authority: Authority, now: Clock) -> None:
        super().__init__(authority, now)
        self.readers: dict[str, set[str]] = {}
        """A stream named here needs a read signed by one of its lower-case addresses."""
        self._newest: dict[str, dict[str, Any]] = {}
        self._nonces: set[str] = set()

    def newest_at(self, stream_id: str) -> int:
        return int(self._newest.get(stream_id, {}).get("timestamp", 0))

    def store(self, stream_id: str, content: object, timestamp: int | None = None) -> None:
        if timestamp is None:
            timestamp = max(int(self.now() * 1000), self.newest_at(stream_id) + 1)
        self._newest[stream_id] = {
            "timestamp": timestamp,
            "content": content,
            "publisherId": "0x" + "11" * 20,
        }

    def _token_in(self, request: Request) -> str:
        return ""

    def _error(self, status: int, reason: str | int | None, message: str) -> Response:
        return Response.of_json(status, {"error": message})

    def _accept(self, request: Request, device: Device | None) -> Response:
        route = _ROUTE.fullmatch(request.path)
        if route is None:
            raise Rejected(404, None, "the path is not /streams/<encoded id>/data/partitions/0/last")
        stream_id = unquote(route[1])
        if (
            stream_id in self.readers
            and self._signer(request, stream_id, route[2]) not in self.readers[stream_id]
        ):
            raise Rejected(403, None, "the account may not read this stream")
        return Response.of_json(200, [self._newest[stream_id]] if stream_id in self._newest else [])

    def _signer(self, request: Request, stream_id: str, query: str) -> str:
        user, issued_at, nonce, signature = (
            request.headers.get(f"x-pombo-{name}", "") for name in ("user", "issued-at", "nonce", "signature")
        )
        pairs = "&".join(map("=".join, sorted(parse_qsl(query))))
        text = f"pombo-storage-node\nread\n{stream_id}\n0\n{issued_at}\n{nonce}\nlast\n{pairs}".encode()
        digest = keccak_256(b"\x19Ethereum Signed Message:\n" + str(len(text)).encode() + text).digest()
        try:
            raw = bytes.fromhex(signature[2:])
            key = PublicKey.from_signature_and_message(raw[:64] + bytes([raw[64] - 27]), digest, hasher=None)
            stale = abs(int(issued_at) - request.at * 1000) > _MAX_SKEW_MS
        except (ValueError, IndexError):
            raise Rejected(401, None, "the read is not signed") from None
        if user.lower() != "0x" + keccak_256(key.format(compressed=False)[1:]).hexdigest()[-40:]:
            raise Rejected(401, None, "the signature is not x-pombo-user's")
        if stale or nonce in self._nonces:
            raise Rejected(401, None, "the read is stale, or its nonce was used before")
        self._nonces.add(nonce)
        return user.lower()
