"""Strict stand-ins for Web Push, FCM, APNs and Google's token endpoint, on real TLS on loopback.

    async with Emulators() as emulators:
        environment = emulators.settings()         # points a relay at them
        phone = emulators.device("fcm")            # or "webpush", "apns"
        phone.fail(503, retry_after=1)             # see script.py for all that can be scripted
        ...                                        # register phone.subscription, and wake it
        push = await phone.next_push(timeout=5)    # or NoPush, with the reason for the last rejection
        push.payload, push.request.headers, push.request.body, push.request.connection.number
        phone.requests, emulators.fcm.requests, emulators.fcm.rejections, emulators.fcm.connections

        edge = await emulators.add_webpush("wns")  # before settings(), which lists the hosts
        browser = edge.device(vapid_key="B…")

A whole service can also `limit_streams(n)`, `go_away()`, `reset_connections()`, `freeze_connections()`,
`await stop()` and `await start()`. They run on the caller's event loop, so call a blocking sender through
`asyncio.to_thread`. They share no encoding code with the relay.
"""

import json
import ssl
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Literal, Self, TypeVar

from pombo_client.testing.emulators.apns import Apns
from pombo_client.testing.emulators.fcm import BAD_TOKEN, Fcm
from pombo_client.testing.emulators.oauth import OAuth
from pombo_client.testing.emulators.proxy import Proxy
from pombo_client.testing.emulators.records import Connection, Push, Request
from pombo_client.testing.emulators.script import (
    ALWAYS,
    Delay,
    Freeze,
    GoAway,
    Refuse,
    Reply,
    Reset,
    Stall,
)
from pombo_client.testing.emulators.service import LOOPBACK, Clock, Device, NoPush, Service
from pombo_client.testing.emulators.storage import StorageNode
from pombo_client.testing.emulators.tls import Authority
from pombo_client.testing.emulators.webpush import WebPush, WebPushDevice

__all__ = [
    "ALWAYS",
    "BAD_TOKEN",
    "Connection",
    "Delay",
    "Device",
    "Emulators",
    "Freeze",
    "GoAway",
    "Kind",
    "NoPush",
    "Push",
    "Refuse",
    "Reply",
    "Request",
    "Reset",
    "Service",
    "Stall",
    "StorageNode",
    "WebPush",
    "WebPushDevice",
]

Kind = Literal["webpush", "fcm", "apns"]
S = TypeVar("S", bound=Service)


class Emulators:
    def __init__(self, now: Clock = time.time) -> None:
        """`now` is the clock by which tokens age."""
        self._now = now
        self._stack = AsyncExitStack()
        self.services: list[Service] = []

    async def __aenter__(self) -> Self:
        async with self._stack:
            self._authority = Authority(Path(self._stack.enter_context(tempfile.TemporaryDirectory())))
            self.ca_file = self._authority.file
            self.webpush = await self.add_webpush()
            self.oauth = await self._start(OAuth(self._authority, self._now))
            self.fcm = await self._start(Fcm(self._authority, self._now, self.oauth))
            self.apns = await self._start(Apns(self._authority, self._now))
            self._stack = self._stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stack.aclose()

    async def add_webpush(
        self, flavour: str = "standard", *, http2: bool | None = None, host: str = LOOPBACK
    ) -> WebPush:
        """Another origin: standard, chrome, mozilla, apple, wns (HTTP/1.1 only by default) or ntfy.

        It listens on loopback whatever its `host`; give the sender `resolve` or the proxy to find it.
        """
        return await self._start(WebPush(self._authority, self._now, flavour, http2, host))

    async def add_storage_node(self) -> StorageNode:
        return await self._start(StorageNode(self._authority, self._now))

    async def add_proxy(self) -> Proxy:
        """A proxy for `HTTPS_PROXY`, with `.url` and `.tunnels`."""
        proxy = Proxy(self.services)
        await proxy.start()
        self._stack.push_async_callback(proxy.stop)
        return proxy

    async def resolve(self, host: str, port: int) -> list[str]:
        """A resolver that knows the emulators' hosts and no others."""
        if not any(service.host == host for service in self.services):
            raise OSError("no emulator has this host name")
        return [LOOPBACK]

    def device(self, kind: Kind = "webpush") -> Device:
        match kind:
            case "webpush":
                return self.webpush.device()
            case "fcm":
                return self.fcm.device()
            case "apns":
                return self.apns.device()
        raise ValueError(f"a device is webpush, fcm or apns, not {kind!r}")

    def ssl_context(self) -> ssl.SSLContext:
        """A new client context that trusts the emulators and nobody else."""
        return ssl.create_default_context(cafile=self.ca_file)

    def settings(self) -> dict[str, str]:
        """The environment that points a relay at the emulators."""
        return {
            "SSL_CERT_FILE": str(self.ca_file),
            "WEBPUSH_HOSTS": ",".join(s.authority for s in self.services if isinstance(s, WebPush)),
            "FCM_SERVICE_ACCOUNT": json.dumps(self.oauth.service_account),
            "FCM_URL": self.fcm.url,
            "APNS_KEY": self.apns.key,
            "APNS_KEY_ID": self.apns.key_id,
            "APNS_TEAM_ID": self.apns.team_id,
            "APNS_TOPIC": self.apns.topic,
            "APNS_URL": self.apns.url,
        }

    async def _start(self, service: S) -> S:
        await service.start()
        self._stack.push_async_callback(service.stop)
        self.services.append(service)
        return service
