"""Planted secrets, searched for in everything that the relay shows or stores."""

import asyncio
import base64
import json
import re

from coincurve import PrivateKey

from pombo_client.testing.emulators import Reply, Reset
from pombo_push.protocol.ethereum import address_of
from pombo_push.protocol.subscription import from_base64
from pombo_push.streamr.config import EntryPoint, PeerConfig
from pombo_push.streamr.peer import Peer
from tests.support import eventually
from tests.support.messages import browser_subscription, now_ms, sealed, wake

TAG = "0xd7"
STRANGER = "PLANTED-TEXT"


def spellings(secret):
    raw = secret if isinstance(secret, bytes) else secret.encode()
    return [raw, raw.hex().encode(), base64.b64encode(raw)[:20], base64.urlsafe_b64encode(raw)[:20]]


def secrets_of(device):
    keys = device.subscription.get("keys", {}).values()
    raw_token = [bytes.fromhex(device.token)] if "apnsToken" in device.subscription else []
    return [device.token[-24:], *keys, *map(from_base64, keys), *raw_token]


async def send_junk(host, port):
    reader, writer = await asyncio.open_connection(host, port, local_addr=("127.0.0.77", 0))
    writer.write(f"GET /{STRANGER} HTTP/1.1\r\n{STRANGER}\r\n\r\n".encode())
    await reader.read(100)
    writer.close()


async def test_no_token_tag_or_strangers_text_leaks(folder, emulators):
    folder.settings["LOG_LEVEL"] = "debug"
    devices = []
    for kind in ("webpush", "fcm", "apns"):
        replies = [Reply(status, STRANGER, STRANGER) for status in (400, 403, 410, 429, 500)]
        for step in (None, *replies, Reply(404, body=STRANGER.encode())):
            devices.append(emulators.device(kind))
            if step:
                devices[-1].script(step)
    publisher = PrivateKey()
    async with folder:
        entry = EntryPoint.parse(folder.info["entryPoint"])
        junk = [
            STRANGER.encode(),
            wake(TAG, pow=STRANGER),
            json.dumps({"tag": STRANGER}).encode(),
            json.dumps(
                {"type": "registration", "tag": TAG, "subscription": devices[0].subscription}
            ).encode(),
            sealed(folder.relay_key, browser_subscription(f"https://{STRANGER}.example/x"), TAG),
        ]
        async with Peer(PeerConfig(folder.info["pushStream"], (entry,))) as peer:
            for message in [
                *junk,
                *(sealed(folder.relay_key, each, TAG) for each in devices),
                wake(TAG, STRANGER),
            ]:
                await peer.publish(message, publisher, 30)
        await eventually(lambda: all(device.requests for device in devices), 30)
        devices[0].script(Reset())
        await folder.ingest(wake(TAG))
        await eventually(lambda: len(devices[0].pushes) == 2, 30)
        for port in (entry.address.port, int(folder.settings["ADMIN_PORT"])):
            await send_junk("127.0.0.1", port)
        routes = ("/metrics", "/readyz", "/admin/events?limit=10000")
        shown = (
            json.dumps([await folder.http(route) for route in routes])
            + (await folder.cli("events", 1000)).stdout
        )
        listing = (await folder.cli("list")).stdout

    shown = (shown + folder.log).encode()
    stored = b"".join(path.read_bytes() for path in (folder.path / "data").rglob("*") if path.is_file())
    assert b"push_error" in shown
    assert f"devices:{TAG}:fcm".encode() in stored
    planted = [
        STRANGER,
        STRANGER.lower(),
        address_of(publisher.public_key)[2:],
        "127.0.0.77",
        emulators.webpush.authority,
    ]
    for secret in planted + [secret for device in devices for secret in secrets_of(device)]:
        for spelling in spellings(secret):
            assert spelling not in shown + stored + listing.encode(), secret
    assert not re.search(rf"{TAG}\b".encode(), shown)


async def test_a_dump_of_redis_shows_no_token_and_no_exact_time_of_registration(rig, redis_server):
    await rig.start(pace=1)
    devices, at = [rig.emulators.device(kind) for kind in ("webpush", "fcm", "apns")], now_ms() - 54_321
    await rig.relay.ingest([rig.sealed(device, tag, at=at) for device in devices for tag in (TAG, "0x01")])
    for device in devices:
        device.fail(503, retry_after=600)
    await rig.wake(TAG)
    dump = redis_server.dump()
    assert f"owed:{TAG}:fcm".encode() in dump
    for secret in [str(at), *(secret for device in devices for secret in secrets_of(device))]:
        assert not any(spelling in dump for spelling in spellings(secret)), secret
