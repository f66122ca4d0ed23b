"""A phone or browser in a test: its side of the push service, and what its app would do."""

import asyncio
from typing import TYPE_CHECKING

from coincurve import PrivateKey

from pombo_client.channel import Channel
from pombo_client.client import Client
from pombo_client.receiver import Receiver
from pombo_client.storage import News
from pombo_client.testing.emulators import Device, NoPush, Push
from pombo_client.testing.home import at_home
from pombo_client.testing.trail import where_it_stopped
from pombo_push.errors import PomboError
from pombo_push.protocol.ethereum import address_of
from pombo_push.protocol.messages import Action

if TYPE_CHECKING:
    from pombo_client.testing.kit import Kit

QUIET_SECONDS = 0.1
"""Time for a message that the test published by itself to reach the relay."""


class FakeDevice:
    def __init__(self, kit: "Kit", client: Client, emulated: Device) -> None:
        self.loop = kit.loop
        self.emulated = emulated
        self.subscription = emulated.subscription
        self.pushes = emulated.pushes
        self.requests = emulated.requests
        self.fail = emulated.fail
        self.script = emulated.script
        self.heal = emulated.heal
        self.uninstall = emulated.uninstall
        account = PrivateKey()
        self.address = address_of(account.public_key)
        self.inbox = Channel.inbox(self.address)
        self.receiver = Receiver(account.to_hex(), egress=kit.egress, on_error=_raise)
        self._kit = kit
        self._client = client
        self._read_at = (len(kit.woken), kit.counts())

    @at_home
    async def register(self, channel: Channel | str) -> None:
        """Register over the push stream, wait until the relay has stored it, and follow the channel."""
        channel, kit = Channel.of(channel), self._kit
        async with kit.expecting(Action.REGISTER):
            await self._client.register(self.subscription, channel)
        if channel.needs_signed_reads:
            kit.storage.readers.setdefault(channel.stream_id, set()).add(self.address)
        self.receiver.follow(
            channel, since=kit.storage.newest_at(channel.stream_id), storage_urls=[kit.storage.url]
        )

    @at_home
    async def unregister(self, channel: Channel | str) -> None:
        """Stop following the channel, and unregister its tag unless another of its channels has it too."""
        channel = Channel.of(channel)
        self.receiver.unfollow(channel)
        if channel.tag in self._tags:
            await self._client.unregister(self.subscription, channel)
            return
        async with self._kit.expecting(Action.UNREGISTER):
            await self._client.unregister(self.subscription, channel)

    @at_home
    async def next_push(self, timeout: float | None = None) -> Push:
        """The oldest unread push. Raises `NoPush`, which says where the message stopped."""
        kit = self._kit
        timeout = kit.timeout if timeout is None else timeout
        try:
            push = await self.emulated.next_push(timeout)
        except NoPush:
            raise NoPush(f"no push within {timeout:g} s. {await self._explanation()}") from None
        self._read_at = (len(kit.woken), kit.counts())
        return push

    @at_home
    async def next_news(self, timeout: float | None = None) -> list[News]:
        """What the app would show for the next push, after asking the storage node. Often nothing."""
        return await self.receiver.receive((await self.next_push(timeout)).data)

    @at_home
    async def assert_no_push(self, within: float = QUIET_SECONDS) -> None:
        """Fail on an unread push, once `within` seconds have passed and the relay has no work left."""
        await asyncio.sleep(within)
        await self._kit.settled()
        if unread := self.emulated.unread:
            raise AssertionError(
                f"expected no push, but got {', '.join(push.data.decode() for push in unread)}"
            )

    async def _explanation(self) -> str:
        kit, (wakes_before, before) = self._kit, self._read_at
        holding = bool((await kit.relay.store.schedule.backlog()).pending)
        total, woken = kit.counts(), kit.woken[wakes_before:]
        place = where_it_stopped(self.emulated, self._tags, woken, total, total.since(before), holding)
        return f"It stopped {place}.\nThe relay saw {total}."

    @property
    def _tags(self) -> set[str]:
        return {channel.tag for channel in self.receiver.watermarks}


def _raise(channel: Channel, error: PomboError) -> None:
    """An app shows nothing when its storage check fails. A test should hear of it."""
    raise error
