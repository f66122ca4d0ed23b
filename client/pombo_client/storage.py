"""Asks a stream's storage nodes for its newest message."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import quote, urlencode

import msgspec
from coincurve import PrivateKey

from pombo_client.channel import Channel
from pombo_push.errors import ConfigError, Unavailable
from pombo_push.net.guard import Forbidden, Guard
from pombo_push.net.web import Egress, fetch
from pombo_push.protocol.ethereum import address_of, checksummed, sign_personal

NODE_TIMEOUT_SECONDS = 5.0
MAX_URLS_TRIED = 8
"""A stream's owner can list thousands, and a device has about 30 s to handle a push."""
MAX_ANSWER_BYTES = 4 * 1024 * 1024
"""A Streamr message has at most 1 MiB, which doubles in hex."""
_PARTITION = 0
_QUERY = {"count": "1"}


@dataclass(frozen=True)
class News:
    """A channel's newest message. Its content and publisher are a stranger's data, and unverified."""

    channel: Channel
    timestamp: int
    content: Any
    publisher_id: str | None


class _Message(msgspec.Struct, rename="camel"):
    timestamp: Annotated[int, msgspec.Meta(ge=0, le=2**53)]
    content: Any = None
    publisher_id: str | None = None


_ANSWER: msgspec.json.Decoder[list[_Message] | _Message] = msgspec.json.Decoder(list[_Message] | _Message)


def last_url(base: str, stream_id: str, query: Mapping[str, str]) -> str:
    stream = quote(stream_id, safe="")
    return f"{base.rstrip('/')}/streams/{stream}/data/partitions/{_PARTITION}/last?{urlencode(query)}"


def signed_read(
    account: PrivateKey, stream_id: str, query: Mapping[str, str], issued_at: int, nonce: str
) -> dict[str, str]:
    """The headers that prove to a storage node who is reading."""
    pairs = "&".join(f"{name}={value}" for name, value in sorted(query.items()))
    lines = ("pombo-storage-node", "read", stream_id, str(_PARTITION), str(issued_at), nonce, "last", pairs)
    return {
        "x-pombo-user": checksummed(address_of(account.public_key)),
        "x-pombo-issued-at": str(issued_at),
        "x-pombo-nonce": nonce,
        "x-pombo-signature": "0x" + sign_personal(account, "\n".join(lines).encode()).hex(),
    }


@dataclass(frozen=True, repr=False)
class StorageReader:
    account: PrivateKey | None
    egress: Egress
    timeout: float
    now_ms: Callable[[], int]

    async def newest(self, channel: Channel, urls: Sequence[str], guard: Guard | None) -> News | None:
        """The first node's answer that is one. Raises `ConfigError` on a 4xx, `Unavailable` if all fail."""
        failures = []
        for number, url in enumerate(urls[:MAX_URLS_TRIED], 1):
            try:
                return await self._ask(channel, url, guard)
            except (Unavailable, Forbidden) as failure:
                failures.append(f"node {number}: {failure}")
        raise Unavailable(f"no storage node answered for {channel.stream_id} ({'; '.join(failures)})")

    async def _ask(self, channel: Channel, base: str, guard: Guard | None) -> News | None:
        headers = {"accept": "application/json"}
        # A signature names the account, so an open channel's node never gets one.
        if self.account and channel.needs_signed_reads:
            if guard and guard.scopes == Guard().scopes and not base.startswith("https://"):
                raise Forbidden("a signed read does not cross the internet without TLS")
            nonce = secrets.token_hex(16)
            headers |= signed_read(self.account, channel.stream_id, _QUERY, self.now_ms(), nonce)
        reply = await fetch(
            self.egress,
            "GET",
            last_url(base, channel.stream_id, _QUERY),
            headers=headers,
            timeout=self.timeout,
            max_bytes=MAX_ANSWER_BYTES,
            guard=guard,
        )
        if 400 <= reply.status < 500:
            raise ConfigError(f"the storage node refused to read {channel.stream_id}: HTTP {reply.status}")
        if reply.status != 200:
            raise Unavailable(f"HTTP {reply.status}")
        return parse_answer(channel, reply.body)


def parse_answer(channel: Channel, body: bytes) -> News | None:
    try:
        answer = _ANSWER.decode(body)
    except (ValueError, RecursionError):
        raise Unavailable("the answer is not a list of messages") from None
    if not answer:
        return None
    newest = answer[-1] if isinstance(answer, list) else answer
    return News(channel, newest.timestamp, newest.content, newest.publisher_id)
