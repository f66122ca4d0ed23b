"""The HTTP server: who may ask, health, and the listeners."""

import asyncio
import hmac
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from os import strerror

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from pombo_push.admin import metrics
from pombo_push.admin.control import control_socket
from pombo_push.admin.history import History
from pombo_push.admin.routes import MAX_INGEST_BYTES, AdminRoutes, error
from pombo_push.admin.status import StatusRoutes
from pombo_push.admin.view import View
from pombo_push.errors import ConfigError, PomboError
from pombo_push.files import make_private_folder, socket_address

_SHUTDOWN_SECONDS = 0.5
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


def _gate(view: View, *, trusted: bool) -> Middleware:
    @web.middleware
    async def gate(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not trusted and request.path.split("/")[1:2] == ["admin"] and (refusal := _refusal(view, request)):
            return refusal
        try:
            return await handler(request)
        except (web.HTTPNotFound, web.HTTPMethodNotAllowed):
            return error(404, "Not found")
        except web.HTTPRequestEntityTooLarge:
            return error(413, "The body is larger than 16 MiB")
        except PomboError as problem:
            return error(503, str(problem))
        except (web.HTTPException, ConnectionError):
            raise
        except Exception as bug:  # noqa: BLE001 (its text could quote the request)
            view.activity.warn("an HTTP route failed", error=type(bug).__name__)
            return error(500, "Internal error")

    return gate


def _application(view: View, history: History, *, trusted: bool) -> web.Application:
    async def healthz(_: web.Request) -> web.Response:
        alive = view.making_progress()
        return web.json_response({"status": "ok" if alive else "stuck"}, status=200 if alive else 503)

    async def readyz(_: web.Request) -> web.Response:
        reason = view.why_not_ready()
        body = {"ready": reason is None, "reason": reason, "problems": view.problems()}
        return web.json_response(body, status=503 if reason else 200)

    async def scrape(_: web.Request) -> web.Response:
        return web.Response(body=await metrics.render(view), headers={"Content-Type": _PROMETHEUS_TEXT})

    app = web.Application(middlewares=[_gate(view, trusted=trusted)], client_max_size=MAX_INGEST_BYTES + 1)
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", scrape)])
    app.add_routes(AdminRoutes(view).table())
    app.add_routes(StatusRoutes(view, history).table())
    return app


def _refusal(view: View, request: web.Request) -> web.Response | None:
    if view.settings.admin_token is None:
        return error(404, "The admin routes are off: set ADMIN_TOKEN")
    given = request.headers.get("Authorization", "").encode(errors="surrogateescape")
    expected = f"Bearer {view.settings.admin_token}".encode(errors="surrogateescape")
    return None if hmac.compare_digest(given, expected) else error(401, "Unauthorized")


@asynccontextmanager
async def _runner(view: View, history: History, *, trusted: bool) -> AsyncIterator[web.AppRunner]:
    # aiohttp would log the address of each caller, and the text of each malformed request.
    silent = logging.Logger("silent", logging.CRITICAL + 1)
    app = _application(view, history, trusted=trusted)
    runner = web.AppRunner(app, access_log=None, logger=silent, shutdown_timeout=_SHUTDOWN_SECONDS)
    await runner.setup()
    try:
        yield runner
    finally:
        await runner.cleanup()


@asynccontextmanager
async def serve(view: View, port: int | None) -> AsyncIterator[str | None]:
    """Listen on `port` (0: any, None: none) and on the control socket. Gives the port's URL."""
    async with AsyncExitStack() as stack:
        history = History(view.activity)
        sampling = asyncio.create_task(history.run())
        stack.push_async_callback(asyncio.wait, [sampling])
        stack.callback(sampling.cancel)
        url, host = None, view.settings.admin_host
        if port is not None:
            runner = await stack.enter_async_context(_runner(view, history, trusted=False))
            try:
                await web.TCPSite(runner, host, port).start()
            except OSError as problem:
                cause = strerror(problem.errno) if problem.errno and problem.errno > 0 else "unknown host"
                raise ConfigError(
                    f"ADMIN_HOST, ADMIN_PORT: cannot listen on {host}:{port} ({cause}); choose another"
                ) from None
            url = f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
        await _serve_commands(view, history, stack)
        yield url


async def _serve_commands(view: View, history: History, stack: AsyncExitStack) -> None:
    path = control_socket(view.settings)
    runner = await stack.enter_async_context(_runner(view, history, trusted=True))
    try:
        make_private_folder(view.settings.data_dir)
        make_private_folder(path.parent)
        with socket_address(path) as address:
            await web.UnixSite(runner, address).start()
    except (OSError, ConfigError):
        view.activity.warn("DATA_DIR is not writable, so `events` and `doctor` cannot ask this relay")
