"""Publishes registrations and wakes on a relay's push stream."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from coincurve import PrivateKey, PublicKey

from pombo_client.channel import Channel
from pombo_client.proving import prove
from pombo_client.relay_info import RelayInfo
from pombo_push.chain import PUBLIC_RPC_URLS, Chain
from pombo_push.errors import ConfigError, PomboError, Unavailable
from pombo_push.net.web import Egress
from pombo_push.protocol.envelope import seal
from pombo_push.protocol.ethereum import public_key_hex
from pombo_push.protocol.messages import MAX_MESSAGE_BYTES, Action, ChannelType, Registration, Wake
from pombo_push.protocol.pasted import SubscriptionLike, named, read_subscription
from pombo_push.protocol.proof import DEFAULT_DIFFICULTY
from pombo_push.protocol.subscription import Subscription, identity_of
from pombo_push.protocol.tags import Tag
from pombo_push.streamr.config import PUBLIC_ENTRY_POINTS, PeerConfig, parse_entry_points

if TYPE_CHECKING:
    from pombo_push.streamr.peer import Peer

DEFAULT_TIMEOUT_SECONDS = 20.0
REFRESH_SECONDS = 6 * 60 * 60
MAX_DIFFICULTY = 8
"""An average proof takes an hour at this."""
_TICK_SECONDS = 60
"""A sleeping laptop's timers stand still, so refreshes go by the wall clock, read this often."""

_log = logging.getLogger(__name__)


@dataclass
class _Kept:
    """One device under one tag."""

    subscription: Subscription
    sent_at: float
    channels: set[Channel] = field(default_factory=set)


class Client:
    """Use it in `async with`. The relay never answers: a call returns once a neighbour has the message.

    Calls raise `ConfigError` for a wrong argument, and `Unavailable` if no neighbour appears in `timeout`.
    """

    def __init__(
        self,
        push_stream: str | None = None,
        *,
        entry_points: Sequence[str] | str = (),
        relay_key: str | None = None,
        relay_address: str | None = None,
        difficulty: int = DEFAULT_DIFFICULTY,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        refresh_every: float | None = REFRESH_SECONDS,
        rpc_urls: Sequence[str] = PUBLIC_RPC_URLS,
        graph_api_key: str | None = None,
        egress: Egress | None = None,
        now: Callable[[], float] = time.time,
    ) -> None:
        """With no `entry_points` it joins the public Streamr network. Only registrations need the relay's
        key: give `relay_key`, or `relay_address` to have it looked up on chain and pinned to that address.
        """
        if not 0 <= difficulty <= MAX_DIFFICULTY:
            raise ConfigError(f"difficulty: expected 0 to {MAX_DIFFICULTY}")
        if not (timeout > 0 and (refresh_every is None or refresh_every > 0)):
            raise ConfigError("timeout, refresh_every: expected a number of seconds above 0")
        egress = egress or Egress.from_environment()
        self._relay = RelayInfo(
            push_stream, relay_key, relay_address, Chain(rpc_urls, egress=egress), graph_api_key
        )
        self.push_stream = self._relay.push_stream
        self._config = _peer_config(self.push_stream, entry_points, egress)
        self._difficulty = difficulty
        self._timeout = timeout
        self._refresh_every = refresh_every
        self._now = now
        self._last_stamp = 0
        self._kept: dict[tuple[str, Tag], _Kept] = {}
        self._open_peer: Peer | None = None

    async def __aenter__(self) -> Self:
        from pombo_push.streamr.peer import Peer

        self._stack = AsyncExitStack()
        self._open_peer = await self._stack.enter_async_context(
            Peer(self._config, max_content_bytes=MAX_MESSAGE_BYTES)
        )
        if self._refresh_every is not None:
            refresher = asyncio.create_task(self._refresh(self._refresh_every))
            self._stack.push_async_callback(asyncio.wait, [refresher])
            self._stack.callback(refresher.cancel)
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._open_peer = None
        await self._stack.aclose()

    async def relay_key(self) -> str:
        """The relay's public key: the one given, or else the one on chain, checked against its address."""
        return public_key_hex(await self._relay.key())

    async def connected(self) -> None:
        """Wait until a neighbour on the push stream can take a message."""
        try:
            await self._peer.wait_for_neighbour(self._timeout)
        except Unavailable as error:
            raise Unavailable(f"push stream {self.push_stream}: {error}") from None

    async def register(self, subscription: SubscriptionLike, channel: Channel | str) -> None:
        """Have the device woken for the channel. It is sent again every 6 hours while the client is open."""
        device, channel = read_subscription(subscription), Channel.of(channel)
        await self._send(await self._ready_to_seal(), Action.REGISTER, device, channel.tag)
        if self._refresh_every is not None:
            kept = self._kept.setdefault((identity_of(device), channel.tag), _Kept(device, 0))
            kept.subscription, kept.sent_at = device, self._now()
            kept.channels.add(channel)

    async def unregister(self, subscription: SubscriptionLike, channel: Channel | str) -> bool:
        """Stop the device's pushes for the channel.

        The relay knows only tags. So if this client has registered the device for another channel with
        the same tag, it sends nothing and returns False.
        """
        device, channel = read_subscription(subscription), Channel.of(channel)
        slot = (identity_of(device), channel.tag)
        if kept := self._kept.get(slot):
            kept.channels.discard(channel)
            if kept.channels:
                return False
            del self._kept[slot]
        await self._send(await self._ready_to_seal(), Action.UNREGISTER, device, channel.tag)
        return True

    async def wake(self, channel: Channel | str, *, keys: bool = False) -> Wake:
        """Wake every device under the channel's tag; with `keys`, silently, to ask for the channel's keys."""
        channel = Channel.of(channel)
        kind = ChannelType.KEYS if keys else ChannelType.PRIVATE if channel.gated else ChannelType.PUBLIC
        # A proof lasts 10 to 20 s, so it must not be made before the wait for a neighbour.
        await self.connected()
        try:
            async with asyncio.timeout(self._timeout):
                wake = await prove(
                    channel.keys_tag if keys else channel.tag, kind, self._difficulty, self._now_ms
                )
        except TimeoutError:
            raise Unavailable(f"no proof of difficulty {self._difficulty} in {self._timeout:g} s") from None
        await self._peer.publish(wake.encode(self._now_ms()), PrivateKey(), self._timeout)
        return wake

    @property
    def _peer(self) -> "Peer":
        if self._open_peer is None:
            raise ConfigError("the client is not open: use it in a `with` block")
        return self._open_peer

    def _now_ms(self) -> int:
        return int(self._now() * 1000)

    async def _ready_to_seal(self) -> PublicKey:
        relay_key = await self._relay.key()
        await self.connected()
        return relay_key

    async def _send(self, relay_key: PublicKey, action: Action, device: Subscription, tag: Tag) -> None:
        # The relay orders a device's messages by this, so no two may share a millisecond.
        self._last_stamp = max(self._now_ms(), self._last_stamp + 1)
        one_time_key = PrivateKey()
        envelope = seal(Registration(action, tag, device, self._last_stamp).encode(), relay_key, one_time_key)
        await self._peer.publish(envelope.encode(), one_time_key, self._timeout)

    async def _refresh(self, every: float) -> None:
        while True:
            await asyncio.sleep(min(_TICK_SECONDS, every / 4))
            due = [slot for slot, kept in self._kept.items() if self._now() - kept.sent_at >= every]
            try:
                for slot in due:
                    relay_key = await self._ready_to_seal()
                    if kept := self._kept.get(slot):  # Unless it was unregistered meanwhile.
                        sent_at = self._now()
                        await self._send(relay_key, Action.REGISTER, kept.subscription, slot[1])
                        kept.sent_at = sent_at
            except PomboError as error:
                _log.info("registrations were not refreshed, and are still due: %s", type(error).__name__)


def _peer_config(push_stream: str, entry_points: Sequence[str] | str, egress: Egress) -> PeerConfig:
    if not entry_points and not isinstance(entry_points, str):
        return PeerConfig(push_stream, PUBLIC_ENTRY_POINTS, egress=egress)
    text = entry_points if isinstance(entry_points, str) else ",".join(map(str, entry_points))
    # An empty string is an unset variable more often than a wish for the public network.
    if not (parsed := named("entry point", parse_entry_points, text)):
        raise ConfigError("entry point: it is empty")
    return PeerConfig(push_stream, parsed, egress=egress)
