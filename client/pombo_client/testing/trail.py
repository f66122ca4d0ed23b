"""Says where a message stopped, from what the relays and the push service have seen."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pombo_client.testing.emulators import Device
from pombo_push.protocol.refusal import Reason
from pombo_push.relay.activity import Activity


@dataclass(frozen=True)
class Counts:
    """The sums over a kit's relays."""

    messages: Counter[str]
    wakes: Counter[str]
    pushes: Counter[str]
    devices: Counter[str]

    @classmethod
    def of(cls, activities: Iterable[Activity]) -> "Counts":
        counts = cls(Counter(), Counter(), Counter(), Counter())
        for activity in activities:
            # Each is copied first, in one step: the relay's thread may be adding a key.
            counts.messages.update(dict(activity.messages))
            counts.wakes.update(dict(activity.wakes))
            counts.devices.update(dict(activity.devices))
            for (service, _, reason), number in dict(activity.pushes).items():
                counts.pushes[f"{service} {reason}"] += number
        return counts

    def since(self, earlier: "Counts") -> "Counts":
        return Counts(
            *(mine - theirs for mine, theirs in zip(vars(self).values(), vars(earlier).values(), strict=True))
        )

    @property
    def refusals(self) -> dict[str, int]:
        """Duplicates are left out: every relay but one drops each message as such."""
        return {r: self.messages[r] for r in Reason if self.messages[r] and r is not Reason.DUPLICATE}

    def __str__(self) -> str:
        return (
            "; ".join(f"{name}: {listed(counted)}" for name, counted in vars(self).items() if counted)
            or "nothing"
        )


def listed(counted: Mapping[Any, int]) -> str:
    return ", ".join(f"{number} {name}" for name, number in counted.items())


def where_it_stopped(
    device: Device,
    tags: Collection[str],
    woken: Collection[str],
    total: Counts,
    recent: Counts,
    holding: bool,
) -> str:
    """`woken` and `recent` cover the time since the device's last push was read.

    `holding`: some wake is waiting for its lane's turn.
    """
    if device.requests and (device.requests[-1].rejection or device.requests[-1].status is None):
        return f"at the push service: {device.last_attempt()}"
    if holding and set(tags) & set(woken):
        return "at the relay, which is holding the wake for its lane's next fan-out"
    if recent.refusals:
        return f"at the relay, which refused {listed(recent.refusals)}"
    if not total.messages["registration"]:
        return "before the relay: no registration reached it"
    if not recent.messages["wake"]:
        merged = ", and earlier wakes have merged into one push" if total.wakes["merged"] else ""
        return f"before the relay: no new wake reached it{merged}"
    if woken and not set(tags) & set(woken):
        mine = f"is registered for {', '.join(sorted(tags))}" if tags else "was not registered by the kit"
        return f"at the relay: the wake was for {', '.join(sorted(woken))}, and this device {mine}"
    return f"at the relay, which sent this device nothing: {device.last_attempt()}"
