"""The test kit behind HTTP on loopback, for test suites in other languages."""

import asyncio
import json
import signal
import socket
from typing import Annotated, Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from pombo_client.channel import Channel
from pombo_client.testing.device import FakeDevice
from pombo_client.testing.emulators import NoPush
from pombo_client.testing.kit import Kit
from pombo_push.errors import ConfigError, PomboError

T = TypeVar("T")

_HOST = "127.0.0.1"
_MAX_BODY_BYTES = 64 * 1024
_MAX_WAIT_SECONDS = 300


class _NewDevice(msgspec.Struct, forbid_unknown_fields=True):
    kind: str = "webpush"
    channel: str | None = None
    gated: bool = False


class _Target(msgspec.Struct, forbid_unknown_fields=True):
    channel: str
    gated: bool = False


class _Wake(_Target, forbid_unknown_fields=True):
    keys: bool = False


class _Failure(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    status: Annotated[int, msgspec.Meta(ge=400, le=599)]
    reason: Annotated[str, msgspec.Meta(pattern=r"\A\w{1,64}\Z")] | int | None = None
    retry_after: int | None = None
    times: Annotated[int, msgspec.Meta(ge=1)] = 1


class _Wait(msgspec.Struct, forbid_unknown_fields=True):
    timeout: Annotated[float, msgspec.Meta(ge=0, le=_MAX_WAIT_SECONDS)] | None = None


async def _body(request: web.Request, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(await request.read() or b"{}", type=shape)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"body: {error}") from None


@web.middleware
async def _answer_in_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        # A web page in the developer's browser can reach loopback too, also under a name of its own.
        if "Origin" in request.headers or request.host.partition(":")[0] not in (_HOST, "localhost"):
            raise web.HTTPForbidden(reason="Only programs on this machine may call")
        return await handler(request)
    except web.HTTPException as error:
        return web.json_response({"error": error.reason}, status=error.status)
    except (NoPush, PomboError, msgspec.ValidationError) as error:
        ours = isinstance(error, ConfigError | msgspec.ValidationError)
        return web.json_response({"error": str(error)}, status=400 if ours else 504)


class Routes:
    def __init__(self, kit: Kit) -> None:
        self._kit = kit
        self._devices: dict[str, FakeDevice] = {}
        self.app = web.Application(middlewares=[_answer_in_json], client_max_size=_MAX_BODY_BYTES)
        self.app.add_routes(
            [
                web.get("/", self._describe),
                web.post("/devices", self._add_device),
                web.post("/devices/{id}/{action:register|unregister}", self._register),
                web.post("/devices/{id}/fail", self._fail),
                web.get("/devices/{id}/pushes", self._pushes),
                web.get("/devices/{id}/next", self._next_push, allow_head=False),
                web.post("/wake", self._wake),
            ]
        )

    def description(self) -> dict[str, Any]:
        kit = self._kit
        return {
            "entryPoint": kit.entry_point,
            "pushStream": kit.push_stream,
            "relayKey": kit.relay_key,
            "vapidPublicKey": kit.vapid_key,
            "difficulty": kit.difficulty,
            "adminUrl": kit.relay.admin_url,
            "adminToken": kit.admin_token,
        }

    def _device(self, request: web.Request) -> FakeDevice:
        if device := self._devices.get(request.match_info["id"]):
            return device
        raise web.HTTPNotFound(reason="No such device")

    async def _describe(self, request: web.Request) -> web.Response:
        return web.json_response(self.description())

    async def _add_device(self, request: web.Request) -> web.Response:
        wanted = await _body(request, _NewDevice)
        channel = None if wanted.channel is None else Channel(wanted.channel, wanted.gated)
        device = self._kit.device(wanted.kind)
        if channel:
            await device.register(channel)
        name = str(len(self._devices) + 1)
        self._devices[name] = device
        return web.json_response({"id": name, "subscription": device.subscription}, status=201)

    async def _register(self, request: web.Request) -> web.Response:
        device, target = self._device(request), await _body(request, _Target)
        channel = Channel(target.channel, target.gated)
        await (device.register if request.match_info["action"] == "register" else device.unregister)(channel)
        return web.json_response({"tag": channel.tag})

    async def _fail(self, request: web.Request) -> web.Response:
        device, failure = self._device(request), await _body(request, _Failure)
        device.fail(failure.status, failure.reason, retry_after=failure.retry_after, times=failure.times)
        return web.json_response({})

    async def _pushes(self, request: web.Request) -> web.Response:
        return web.json_response({"pushes": [push.payload for push in self._device(request).pushes]})

    async def _next_push(self, request: web.Request) -> web.Response:
        wait = msgspec.convert(dict(request.query), _Wait, strict=False)
        return web.json_response((await self._device(request).next_push(wait.timeout)).payload)

    async def _wake(self, request: web.Request) -> web.Response:
        wanted = await _body(request, _Wake)
        wake = await self._kit.wake(Channel(wanted.channel, wanted.gated), keys=wanted.keys)
        return web.json_response({"tag": wake.tag})


async def serve_kit(port: int, as_json: bool) -> None:
    """Print where everything is, once it is ready, and serve until SIGINT or SIGTERM."""
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    try:
        listener = socket.create_server((_HOST, port))
    except OSError:
        raise ConfigError(f"--port: cannot listen on {_HOST}:{port}; choose another, or 0") from None
    async with Kit() as kit:
        routes = Routes(kit)
        # A caller that hangs up must not leave a wait behind, which would swallow the device's next push.
        runner = web.AppRunner(routes.app, access_log=None, shutdown_timeout=0.5, handler_cancellation=True)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            facts = {"url": f"http://{_HOST}:{listener.getsockname()[1]}", **routes.description()}
            text = "\n".join(f"{name:<16}{value}" for name, value in facts.items())
            print(json.dumps(facts) if as_json else text, flush=True)
            await stop.wait()
        finally:
            await runner.cleanup()
