"""Pushes one page of devices at one service, and stores what the policy makes of the replies."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pombo_push.protocol.messages import Payload
from pombo_push.protocol.subscription import WebPushSubscription
from pombo_push.relay import policy
from pombo_push.relay.activity import Activity
from pombo_push.relay.policy import Moment, Origin, Reaction
from pombo_push.relay.window import Load, Window
from pombo_push.store.records import Device, Service, day_of, family_of
from pombo_push.store.schedule import Job
from pombo_push.store.store import Store

if TYPE_CHECKING:
    from pombo_push.providers.sending import Providers

_ORIGINS_PER_SERVICE = 64


@dataclass(frozen=True)
class Wiring:
    """What the workers of one relay share."""

    name: str
    store: Store
    providers: "Providers"
    activity: Activity
    interval: float
    """The least time between the starts of two fan-outs in one lane."""
    now: Callable[[], float] = time.time
    pace: float = 1


@dataclass
class FanOut:
    job: Job
    payload: Payload
    waiting_since: float
    """When the oldest wake that it answers arrived."""
    sent: int = 0
    failed: int = 0


class Delivery:
    def __init__(self, service: Service, wiring: Wiring, load: Load, on_retries: Callable[[], None]) -> None:
        self.window = Window(load)
        self._family = family_of(service)
        self._wiring = wiring
        self._on_retries = on_retries
        self._origins: dict[str, Origin] = {}

    def start(self, tasks: asyncio.TaskGroup, fan_out: FanOut, devices: Sequence[Device]) -> None:
        """Give the page its share of the window, and a task for each origin in it."""
        for authority, group in _by_origin(devices).items():
            share = _Share(self.window, len(group))
            task = tasks.create_task(self._push(fan_out, group, self._origin(authority), share))
            task.add_done_callback(share.free_rest)

    def _origin(self, authority: str) -> Origin:
        # Inserting it again keeps the dict in order of use.
        origin = self._origins.pop(authority, Origin())
        self._origins[authority] = origin
        if len(self._origins) > _ORIGINS_PER_SERVICE:
            del self._origins[next(iter(self._origins))]
        return origin

    async def _push(self, fan_out: FanOut, page: Sequence[Device], origin: Origin, share: "_Share") -> None:
        wiring, reaction = self._wiring, Reaction()
        moment = Moment(wiring.now(), fan_out.payload.timestamp / 1000, random.random(), wiring.pace)
        if devices := policy.hold_back(page, origin, moment, reaction):
            subscriptions, proven = [d.subscription for d in devices], [d.proven for d in devices]
            outcomes = await wiring.providers.send(fan_out.payload, subscriptions, proven, share.free)
            moment = moment._replace(now=wiring.now())
            policy.react(devices, outcomes, origin, moment, reaction)
        self._record(fan_out, origin, moment, reaction)
        await wiring.store.schedule.settle(fan_out.job, fan_out.payload, page, reaction, day_of(moment.now))
        if reaction.retries:
            self._on_retries()

    def _record(self, fan_out: FanOut, origin: Origin, moment: Moment, reaction: Reaction) -> None:
        activity = self._wiring.activity
        fan_out.sent += reaction.successes
        fan_out.failed += reaction.failures.total()
        if reaction.successes:
            activity.accepted(self._family, reaction.successes, moment.now - fan_out.waiting_since)
        for (verdict, reason), pushes in reaction.failures.items():
            activity.failed(self._family, verdict, reason, pushes)
        activity.devices.update(reaction.notes)
        if reaction.notes["suspended"] or reaction.notes["retired"]:
            activity.warn(
                "a device keeps failing while others succeed; suspended or removed", service=self._family
            )
        if reaction.problem:
            activity.services[self._family].problem = reaction.problem
        if origin.paused_until > moment.now:
            activity.services[self._family].paused_until = origin.paused_until


class _Share:
    """One page's part of the window, freed push by push and in any case when its task ends."""

    def __init__(self, window: Window, pushes: int) -> None:
        self._window = window
        self._left = pushes
        window.take(pushes)

    def free(self, pushes: int) -> None:
        pushes = min(pushes, self._left)
        self._left -= pushes
        self._window.free(pushes)

    def free_rest(self, _: object) -> None:
        self.free(self._left)


def _by_origin(devices: Sequence[Device]) -> dict[str, Sequence[Device]]:
    if devices and not isinstance(devices[0].subscription, WebPushSubscription):
        return {"": devices}
    groups: defaultdict[str, list[Device]] = defaultdict(list)
    for device in devices:
        assert isinstance(device.subscription, WebPushSubscription)  # A shelf holds one kind.
        groups[device.subscription.authority].append(device)
    return dict(groups)
