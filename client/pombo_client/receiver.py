"""The device's side of a wake: find out whether any channel under its tag has news."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pombo_client.channel import Channel
from pombo_client.payload import PushData, read_payload
from pombo_client.storage import NODE_TIMEOUT_SECONDS, News, StorageReader
from pombo_push.chain import PUBLIC_RPC_URLS, Chain, find_storage_urls
from pombo_push.errors import ConfigError, PomboError, Unavailable
from pombo_push.net.guard import Guard
from pombo_push.net.web import Egress
from pombo_push.protocol.ethereum import parse_private_key
from pombo_push.protocol.messages import ChannelType
from pombo_push.protocol.pasted import named

URL_CACHE_MS = 60 * 60 * 1000
MAX_SKEW_MS = 5 * 60 * 1000

_log = logging.getLogger(__name__)


@dataclass
class _Followed:
    watermark: int
    given_urls: Sequence[str]
    last_reported: int | None = None


class Receiver:
    """Follows channels, and turns a push into their news. Holds no connection, so it needs no closing."""

    def __init__(
        self,
        account_key: str | None = None,
        *,
        rpc_urls: Sequence[str] = PUBLIC_RPC_URLS,
        graph_api_key: str | None = None,
        on_error: Callable[[Channel, PomboError], None] | None = None,
        timeout: float = NODE_TIMEOUT_SECONDS,
        guard: Guard | None = None,
        egress: Egress | None = None,
        now: Callable[[], float] = time.time,
    ) -> None:
        """`account_key` signs the reads of gated channels and inboxes. `timeout` is for each node.

        `guard` decides which of the URLs found on chain are dialled: by default, public ones only.
        """
        account = None if account_key is None else named("account key", parse_private_key, account_key)
        egress = egress or Egress.from_environment()
        self._now_ms: Callable[[], int] = lambda: int(now() * 1000)
        self._reader = StorageReader(account, egress, timeout, self._now_ms)
        self._chain = Chain(rpc_urls, egress=egress)
        self._graph_api_key = graph_api_key
        self._guard = guard or Guard()
        self._on_error = on_error
        self._followed: dict[Channel, _Followed] = {}
        self._found: dict[Channel, tuple[int, list[str]]] = {}

    def follow(
        self, channel: Channel | str, *, since: int | None = None, storage_urls: Sequence[str] = ()
    ) -> None:
        """Report messages after `since`, in Unix milliseconds; by default, from now on.

        `storage_urls` replace the look-up on chain, and are trusted wherever they point.
        """
        channel = Channel.of(channel)
        if channel.needs_signed_reads and self._reader.account is None:
            raise ConfigError(f"account key: {channel.stream_id} can be read only with one")
        if not all(url.startswith(("http://", "https://")) for url in storage_urls):
            raise ConfigError("storage URL: expected a list of http:// or https:// URLs")
        if since is None:
            since = self._followed[channel].watermark if channel in self._followed else self._now_ms() - 1
        self._followed[channel] = _Followed(since, tuple(storage_urls))

    def unfollow(self, channel: Channel | str) -> None:
        self._followed.pop(Channel.of(channel), None)
        self._found.pop(Channel.of(channel), None)

    @property
    def watermarks(self) -> dict[Channel, int]:
        """Save these, and give each back to `follow` as `since` after a restart."""
        return {channel: followed.watermark for channel, followed in self._followed.items()}

    async def receive(self, push: PushData) -> list[News]:
        """The news of every followed channel under the push's tag. Often there is none: tags are shared.

        A channel that cannot be checked counts as quiet, and is reported to `on_error`.
        """
        payload = read_payload(push)
        if payload.channel_type is ChannelType.KEYS:
            return []
        channels = [channel for channel in list(self._followed) if channel.tag == payload.tag]
        return [news for news in await asyncio.gather(*map(self._check_quietly, channels)) if news]

    async def check(self, channel: Channel | str) -> News | None:
        """A followed channel's newest message, once, if it is past the watermark. Raises on a failure."""
        channel = Channel.of(channel)
        followed = self._followed.get(channel)
        if followed is None:
            raise ConfigError(f"{channel.stream_id} is not followed")
        if followed.given_urls:
            news = await self._reader.newest(channel, followed.given_urls, None)
        else:
            news = await self._newest_by_chain(channel)
        if news is None or news.timestamp <= followed.watermark or news.timestamp == followed.last_reported:
            return None
        # Publishers choose their timestamps: one from next year must not silence the channel until then.
        ahead = news.timestamp > self._now_ms() + MAX_SKEW_MS
        followed.watermark = followed.watermark if ahead else news.timestamp
        followed.last_reported = news.timestamp
        return news

    async def _check_quietly(self, channel: Channel) -> News | None:
        try:
            return await self.check(channel)
        except PomboError as error:
            _log.info("a channel could not be checked: %s", type(error).__name__)
            if self._on_error:
                self._on_error(channel, error)
            return None

    async def _newest_by_chain(self, channel: Channel) -> News | None:
        urls = await self._storage_urls(channel)
        try:
            return await self._reader.newest(channel, urls, self._guard)
        except PomboError:
            self._found[channel] = (0, urls)  # The stream may have moved to other nodes.
            raise

    async def _storage_urls(self, channel: Channel) -> list[str]:
        fresh_until, urls = self._found.get(channel, (0, []))
        if self._now_ms() < fresh_until:
            return urls
        try:
            urls = await find_storage_urls(
                channel.stream_id, chain=self._chain, graph_api_key=self._graph_api_key
            )
        except Unavailable:
            if urls:
                return urls
            raise
        if not urls:
            raise ConfigError(f"the stream {channel.stream_id} does not exist, or has no storage node")
        self._found[channel] = (self._now_ms() + URL_CACHE_MS, urls)
        return urls
