"""From the official Streamr SDK, through the real command, to a woken device on each provider."""

import asyncio
import json

import pytest

from tests.support import eventually
from tests.support.messages import TAG, now_ms, sealed, wake
from tests.support.official import Official

KINDS = ("webpush", "fcm", "apns")
JUNK = [
    "[1]",
    "null",
    '"text"',
    '{"type":"sealed","v":1}',
    '{"tag":"0x3f","pow":1}',
    json.dumps({"x": "x" * 9000}),
]


@pytest.mark.parametrize("entry_point", ["official", "ours"])
async def test_an_app_registers_and_wakes(folder, emulators, entry_point):
    del folder.settings["POW_DIFFICULTY"]
    ours, others = ([emulators.device(kind) for kind in KINDS] for _ in range(2))
    async with Official() as official:
        if entry_point == "official":
            folder.settings["STREAMR_ENTRY_POINTS"] = str(await official.entry_point())
        await folder.start()
        app = await official.client([folder.info["entryPoint"]], folder.info["pushStream"])
        registrations = [
            sealed(folder.relay_key, each, tag)
            for tag, devices in ((TAG, ours), ("0x40", others))
            for each in devices
        ]
        await app.publish(JUNK + registrations)

        async def all_stored():
            return (await folder.http("/admin/stats"))[1]["registrations"] == 6

        await eventually(all_stored, 30)
        at = now_ms() + 10_000  # The next epoch stays valid for longest.
        for channel_type in ("public", "public", "keys"):
            await app.publish([await asyncio.to_thread(wake, TAG, channel_type, difficulty=4, at=at)])
            for device in ours:
                payload = (await device.next_push(30)).payload
                assert [payload[name] for name in ("type", "tag", "channelType")] == [
                    "wake",
                    TAG,
                    channel_type,
                ]

        metrics = (await folder.http("/metrics"))[1]
        for outcome, count in {"malformed": 4, "bad_envelope": 1, "too_large": 1, "wake": 3}.items():
            assert f'pombo_push_messages_total{{outcome="{outcome}"}} {count}.0' in metrics
        assert await folder.stop() == 0
    assert not any(device.requests for device in others)
    assert not any(service.rejections for service in emulators.services)
