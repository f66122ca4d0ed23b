"""The three providers behind one call."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Self

from pombo_push.net.guard import Guard, Resolver, Scope, system_resolver
from pombo_push.net.pool import Pool
from pombo_push.net.route import Limits
from pombo_push.net.web import Reply
from pombo_push.protocol.messages import ChannelType, Payload
from pombo_push.protocol.subscription import (
    ApnsToken,
    FcmInstallation,
    FcmToken,
    Subscription,
    WebPushSubscription,
)
from pombo_push.protocol.tags import ALL_TAGS
from pombo_push.providers.apns import Apns
from pombo_push.providers.config import ProviderConfig
from pombo_push.providers.fcm import Fcm
from pombo_push.providers.outcome import ACCEPTED, Outcome, Verdict
from pombo_push.providers.page import Progress, alike
from pombo_push.providers.tokens import Clock
from pombo_push.providers.webpush import WebPush

__all__ = ["ProviderConfig", "Providers"]

ORIGINS_PER_TURN = 8
"""A new origin costs a signature and a handshake, so a page of many starts a few in each turn of the loop."""

_DEVICE_COMPLAINTS = ("invalid_token", "unregistered", "bad_device_token")
_NOT_CONFIGURED = Outcome(Verdict.CONFIG, "not_configured")
_NOBODY = "0" * 64
"""A token that no device has."""


class Providers:
    def __init__(
        self,
        config: ProviderConfig,
        *,
        now: Clock = time.time,
        resolver: Resolver = system_resolver,
        timeout: float = Limits.timeout,
        limits: Limits | None = None,
        on_reply: Callable[[Reply], None] | None = None,
    ) -> None:
        """`limits` sets the other timers, and then also the timeout. `on_reply` sees a stranger's text."""
        self._now = now
        self._pool = pool = Pool(config.egress, limits or Limits(timeout), on_reply)
        self._web_push = WebPush(config, pool, now, resolver)
        guard = Guard(frozenset(Scope), resolver)  # The operator chose these hosts, so they may be private.
        self._fcm = Fcm(config.fcm, config.fcm_url, pool, guard, now) if config.fcm else None
        self._apns = (
            Apns(config.apns, config.apns_url, config.apns_push_type, pool, guard, now)
            if config.apns
            else None
        )

    async def __aenter__(self) -> Self:
        await self._pool.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._pool.__aexit__()
        await asyncio.gather(*(provider.tokens.close() for provider in (self._fcm, self._apns) if provider))

    async def send(
        self, payload: Payload, devices: Sequence[Subscription], proven: Sequence[bool], progress: Progress
    ) -> list[Outcome]:
        """Make one attempt for each device, and give the outcomes in order. Safe to cancel.

        `proven` says which devices have accepted a push before. `progress` is told how many more have
        settled, so that the caller can start others without waiting for this page's slowest.
        """
        groups = _grouped(devices, proven)
        if len(groups) == 1:
            return await self._send_alike(payload, devices, proven[0], progress)
        parts = []
        async with asyncio.TaskGroup() as tasks:
            for group in groups:
                alike_devices = [devices[index] for index in group]
                parts.append(
                    tasks.create_task(self._send_alike(payload, alike_devices, proven[group[0]], progress))
                )
                if len(parts) % ORIGINS_PER_TURN == 0:
                    await asyncio.sleep(0)
        outcomes = [ACCEPTED] * len(devices)
        for group, part in zip(groups, parts, strict=True):
            for index, outcome in zip(group, part.result(), strict=True):
                outcomes[index] = outcome
        return outcomes

    async def check_credentials(self) -> dict[str, Outcome]:
        """Prove the credentials of "fcm" and "apns" by a push to nobody.

        A service complains of the device only once it has accepted the sender.
        """
        payload = Payload(ALL_TAGS[0], ChannelType.KEYS, int(self._now() * 1000))
        results = {"fcm": [_NOT_CONFIGURED], "apns": [_NOT_CONFIGURED]}
        if self._fcm:
            results["fcm"] = await self._fcm.send(payload, [FcmToken(_NOBODY)], _ignore, validate_only=True)
        if self._apns:
            results["apns"] = await self._apns.send(payload, [ApnsToken(_NOBODY)], _ignore, proven=False)
        return {
            name: ACCEPTED if outcome.reason in _DEVICE_COMPLAINTS else outcome
            for name, [outcome] in results.items()
        }

    async def _send_alike(
        self, payload: Payload, devices: Sequence[Any], proven: bool, progress: Progress
    ) -> list[Outcome]:
        kind = type(devices[0])
        if kind is WebPushSubscription:
            return await self._web_push.send(payload, devices, progress)
        if kind is ApnsToken and self._apns:
            return await self._apns.send(payload, devices, progress, proven=proven)
        if kind is not ApnsToken and self._fcm:
            return await self._fcm.send(payload, devices, progress)
        return alike(_NOT_CONFIGURED, len(devices), progress)


def _ignore(count: int) -> None:
    """Progress that nobody follows."""


def _grouped(devices: Sequence[Subscription], proven: Sequence[bool]) -> list[Sequence[int]]:
    """The positions of the devices that can share connections."""
    kinds = set(map(type, devices))
    if kinds == {FcmToken} or (kinds == {ApnsToken} and len(set(proven)) == 1):
        return [range(len(devices))]
    groups: dict[object, list[int]] = defaultdict(list)
    for index, device in enumerate(devices):
        if isinstance(device, WebPushSubscription):
            groups[device.authority].append(index)
        else:
            groups[FcmToken if isinstance(device, FcmToken | FcmInstallation) else proven[index]].append(
                index
            )
    return list(groups.values())
