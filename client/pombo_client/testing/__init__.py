"""A real relay, strict push services and fake devices, for tests. Needs the `testing` extra."""

from typing import TYPE_CHECKING

from pombo_client._lazy import lazy_exports

__all__ = [
    "ALWAYS",
    "BlockingDevice",
    "BlockingKit",
    "Delay",
    "Emulators",
    "FakeDevice",
    "Freeze",
    "GoAway",
    "Kit",
    "NoPush",
    "Push",
    "Refuse",
    "Reply",
    "Reset",
    "Stall",
    "colliding_channel",
]

if TYPE_CHECKING:
    from pombo_client.testing.blocking import BlockingDevice, BlockingKit
    from pombo_client.testing.collisions import colliding_channel
    from pombo_client.testing.device import FakeDevice
    from pombo_client.testing.emulators import (
        ALWAYS,
        Delay,
        Emulators,
        Freeze,
        GoAway,
        NoPush,
        Push,
        Refuse,
        Reply,
        Reset,
        Stall,
    )
    from pombo_client.testing.kit import Kit
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            ".blocking": "BlockingDevice BlockingKit",
            ".collisions": "colliding_channel",
            ".device": "FakeDevice",
            ".emulators": "ALWAYS Delay Emulators Freeze GoAway NoPush Push Refuse Reply Reset Stall",
            ".kit": "Kit",
        },
    )
