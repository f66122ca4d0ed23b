"""The status page at `/`, and `GET /admin/status`, which it and `doctor` read.

The page's files hold no data, so they need no token. The report is made from counts and never reads a device.
"""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from importlib.resources import files
from typing import Any

from aiohttp import web

from pombo_push import __version__
from pombo_push.admin.advice import SERVICE_NAMES, fix_for
from pombo_push.admin.history import SPANS, History, push_counts, verdicts_of
from pombo_push.admin.routes import error
from pombo_push.admin.view import View
from pombo_push.errors import PomboError
from pombo_push.protocol.tags import ALL_TAGS
from pombo_push.relay.activity import ServiceHealth
from pombo_push.settings import Settings
from pombo_push.store.records import FAMILIES, family_of

THIN_CROWD = 5
"""With fewer devices under a tag, a wake for it comes close to naming them."""
_STORE_SECONDS = 3
"""Less than a command waits for us, so that a frozen Redis is not taken for a frozen relay."""
_GRACE_SECONDS = 10
"""A failure this soon after a success is one device's, or one page's: the service works."""

_FILES = {
    "/": ("index.html", "text/html"),
    "/status.css": ("status.css", "text/css"),
    "/status.js": ("status.js", "text/javascript"),
    "/charts.js": ("charts.js", "text/javascript"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class StatusRoutes:
    def __init__(self, view: View, history: History) -> None:
        self._view = view
        self._history = history

    def table(self) -> list[web.RouteDef]:
        return [web.get("/admin/status", self.status), *(web.get(path, self.file) for path in _FILES)]

    async def file(self, request: web.Request) -> web.Response:
        name, content_type = _FILES[request.path]
        text = (files(__package__) / "page" / name).read_text(encoding="utf-8")
        # Asking for a token that cannot exist would leave the operator guessing.
        text = text.replace("{{admin}}", "on" if self._view.settings.admin_token else "off")
        return web.Response(text=text, content_type=content_type, headers=_HEADERS)

    async def status(self, request: web.Request) -> web.Response:
        minutes = {str(span): span for span in SPANS}.get(request.query.get("minutes", str(SPANS[0])))
        if minutes is None:
            return error(400, f"minutes must be one of {', '.join(map(str, SPANS))}")
        report = {**await _report(self._view), "history": self._history.report(minutes)}
        return web.json_response(report, headers=_HEADERS)


def is_configured(settings: Settings, service: str) -> bool:
    return bool({"fcm": settings.fcm_service_account, "apns": settings.apns}.get(service, True))


async def _report(view: View) -> dict[str, Any]:
    store, activity, peer = await _store(view), view.activity, view.peer.status()
    devices = store["byService"] if store else None
    return {
        "version": __version__,
        "time": time.time(),
        "started": activity.started,
        "lastMessage": activity.last_message,
        "notReady": view.why_not_ready(),
        "stuck": not view.making_progress(),
        "streamProblems": view.stream_problems,
        "relayAddress": view.identity.address,
        "stream": view.identity.stream_id,
        "vapidPublicKey": view.identity.vapid.public_text,
        "streamr": {
            "network": view.identity.network,
            "nodeId": view.peer.node_id.hex(),
            "joined": peer.ready,
            "unreachable": peer.unreachable,
            "neighbours": peer.neighbours,
            "connections": peer.connections,
            "webrtcConnections": peer.webrtc_connections,
            "entryPointsConnected": peer.entry_points_connected,
        },
        "pushesUnderWay": view.dispatcher.pushes_under_way,
        "services": [_service(view, name, None if devices is None else devices[name]) for name in FAMILIES],
        "store": store,
    }


async def _store(view: View) -> dict[str, Any] | None:
    """None while Redis is away: that is when the rest of the report is needed most."""
    if view.writer.problem:
        return None
    with suppress(PomboError, TimeoutError):
        async with asyncio.timeout(_STORE_SECONDS):
            counts, backlog = await view.store.registry.counts(), await view.store.schedule.backlog()
        by_tag, by_service = dict.fromkeys(ALL_TAGS, 0), Counter[str]()
        for shelf, count in counts.items():
            by_tag[shelf.tag] += count
            by_service[family_of(shelf.service)] += count
        return {
            **backlog._asdict(),
            "capacity": view.settings.max_registrations,
            "byTag": list(by_tag.values()),
            "byService": by_service,
            "thinBelow": THIN_CROWD,
        }
    return None


def _service(view: View, name: str, devices: int | None) -> dict[str, Any]:
    health = view.activity.services.get(name, ServiceHealth())
    configured = is_configured(view.settings, name)
    problem = health.problem or ("not_configured" if devices and not configured else None)
    state = "failing" if problem else _state(health) if configured else "off"
    reason = problem or health.last_reason
    return {
        "service": name,
        "name": SERVICE_NAMES[name],
        "state": state,
        "devices": devices,
        **push_counts(verdicts_of(view.activity, name)),
        "lastAccepted": health.last_accepted,
        "lastFailed": health.last_failed,
        "reason": reason,
        "fix": fix_for(name, reason) if reason else None,
    }


def _state(health: ServiceHealth) -> str:
    if health.paused_until > time.time():
        return "paused"
    if (health.last_failed or 0) > (health.last_accepted or 0) + _GRACE_SECONDS:
        return "retrying"
    return "ok" if health.last_accepted else "idle"
