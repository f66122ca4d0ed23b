"""The Python libraries' own send loops, each set up for its best speed. peers.py says how they are driven."""

import asyncio
import json
import os
import ssl
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import uvloop

from pombo_push.protocol.messages import PUSH_TTL_SECONDS

T = TypeVar("T")
Device = dict[str, Any]
FanOut = Callable[[list[Device]], Awaitable[int]]

env = os.environ

WIDTH = 200
"""Pushes in flight. It is enough to keep the core busy, and more cost more CPU each."""


def wake() -> dict[str, Any]:
    return {"type": "wake", "tag": "0x2a", "channelType": "public", "timestamp": int(time.time() * 1000)}


async def pooled(items: Sequence[T], width: int, send: Callable[[T], Awaitable[int]]) -> int:
    """Run `send` on every item, `width` at a time, and add up what it returns."""
    queue = iter(items)

    async def work() -> int:
        return sum([await send(item) for item in queue])

    return sum(await asyncio.gather(*(work() for _ in range(width))))


def aioapns() -> FanOut:
    from aioapns import APNs, NotificationRequest, PushType
    from aioapns.connection import APNsProductionClientProtocol as Protocol

    sink = urlsplit(env["APNS_URL"])
    Protocol.APNS_SERVER, Protocol.APNS_PORT = sink.hostname, sink.port
    # nginx ends a reply with an empty DATA frame, which the library would parse as an error's JSON.
    Protocol.on_data_received = lambda *_: None
    context = ssl.create_default_context()
    context.set_alpn_protocols(["h2"])
    ids = {"key_id": env["APNS_KEY_ID"], "team_id": env["APNS_TEAM_ID"], "topic": env["APNS_TOPIC"]}
    client = APNs(key=env["APNS_KEY"], ssl_context=context, **ids)

    async def fan_out(devices: list[Device]) -> int:
        message = {"aps": {"alert": {"body": "New message"}, "mutable-content": 1}, **wake()}

        async def send(device: Device) -> int:
            options = {"time_to_live": PUSH_TTL_SECONDS, "push_type": PushType.ALERT}
            result = await client.send_notification(
                NotificationRequest(device["apnsToken"], message, **options)
            )
            return result.is_successful

        return await pooled(devices, WIDTH, send)

    return fan_out


def firebase_admin() -> FanOut:
    from firebase_admin import initialize_app, messaging
    from google.oauth2.credentials import Credentials

    messaging._MessagingService.FCM_URL = env["FCM_URL"] + "/v1/projects/{0}/messages:send"
    initialize_app(Credentials(env["FCM_ACCESS_TOKEN"]), {"projectId": env["FCM_PROJECT"]})
    android = messaging.AndroidConfig(priority="high", ttl=PUSH_TTL_SECONDS)
    size = int(env["STREAMS"])  # httpx keeps one connection, and walks its queue for every request.

    async def fan_out(devices: list[Device]) -> int:
        data = {name: str(value) for name, value in wake().items()}
        messages = [messaging.Message(data, android=android, token=device["fcmToken"]) for device in devices]
        batches = (messages[start : start + size] for start in range(0, len(messages), size))
        return sum([(await messaging.send_each_async(batch)).success_count for batch in batches])

    return fan_out


def pywebpush() -> FanOut:
    import aiohttp
    from py_vapid import Vapid
    from pywebpush import WebPusher

    # Signed once. `webpush_async` would sign a token for every push.
    claims = {"aud": f"https://{env['WEBPUSH_HOSTS']}", "sub": f"mailto:{env['VAPID_EMAIL']}"}
    headers = Vapid.from_string(env["VAPID_PRIVATE_KEY"]).sign(claims) | {"urgency": "high"}
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=600))

    async def fan_out(devices: list[Device]) -> int:
        payload = json.dumps(wake()).encode()

        async def send(device: Device) -> int:
            pusher = WebPusher(device, aiohttp_session=session)
            return (await pusher.send_async(payload, headers, ttl=PUSH_TTL_SECONDS)).ok

        return await pooled(devices, WIDTH, send)

    return fan_out


async def main(name: str, file: str) -> None:
    devices = json.loads(Path(file).read_text())
    fan_out = {"aioapns": aioapns, "firebase-admin": firebase_admin, "pywebpush": pywebpush}[name]()
    while count := await asyncio.to_thread(sys.stdin.readline):
        print(await fan_out(devices[: int(count)]), flush=True)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
