"""`/admin/*`: the Node relay's routes, and `/admin/ingest`."""

import io
import time
from collections.abc import Iterable
from contextlib import aclosing, suppress

import msgspec
from aiohttp import web

from pombo_push import __version__
from pombo_push.admin import reports
from pombo_push.admin.view import View
from pombo_push.errors import PomboError
from pombo_push.protocol.messages import MAX_MESSAGE_BYTES
from pombo_push.protocol.refusal import Refused
from pombo_push.protocol.tags import parse_tag
from pombo_push.relay.writer import ACCEPTED_OUTCOMES

MAX_INGEST_BYTES = 16 * 2**20
_DEFAULT_EVENTS = 50

_ENDPOINTS = {
    "GET /admin/stats": "Registrations by tag and service, and the fan-outs of the last 24 hours",
    "GET /admin/registrations[?tag=0x3f]": "The devices under every tag, or one",
    "GET /admin/events[?limit=50]": "Recent events, newest first",
    "GET /admin/status": "What the status page shows",
    "DELETE /admin/registrations/<tag>": "Remove every device under a tag",
    "POST /admin/ingest": "Feed push-stream messages, as JSON or JSON Lines, to the intake",
}


def error(status: int, text: str) -> web.Response:
    return web.json_response({"error": text}, status=status)


class AdminRoutes:
    def __init__(self, view: View) -> None:
        self._view = view

    def table(self) -> list[web.RouteDef]:
        return [
            web.get("/admin", self.help),
            web.get("/admin/help", self.help),
            web.get("/admin/stats", self.stats),
            web.get("/admin/registrations", self.registrations),
            web.delete("/admin/registrations/{tag:.*}", self.delete),
            web.get("/admin/events", self.events),
            web.post("/admin/ingest", self.ingest),
        ]

    async def help(self, _: web.Request) -> web.Response:
        curl = (
            f'curl -H "Authorization: Bearer $ADMIN_TOKEN" http://127.0.0.1:{self._view.settings.admin_port}'
        )
        examples = [f"{curl}/admin/stats", f"{curl}/admin/events?limit=10"]
        return web.json_response(
            {"name": "pombo-push", "version": __version__, "endpoints": _ENDPOINTS, "examples": examples}
        )

    async def stats(self, _: web.Request) -> web.Response:
        return web.json_response(await reports.stats(self._view.store, self._view.identity))

    async def registrations(self, request: web.Request) -> web.StreamResponse:
        text = request.query.get("tag")
        try:
            tag = parse_tag(text) if text else None
        except Refused:
            return web.json_response({"tag": text, "registrations": [], "count": 0})
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        async with aclosing(reports.listing_json(self._view.store, tag, time.time())) as pieces:
            first = await anext(pieces)
            try:
                await response.prepare(request)
                await response.write(first)
                async for piece in pieces:
                    await response.write(piece)
            except (PomboError, ConnectionError):
                # Too late for a status. A cut connection tells the reader that the list is not whole.
                if request.transport:
                    request.transport.abort()
        return response

    async def delete(self, request: web.Request) -> web.Response:
        if not (text := request.match_info["tag"]):
            return error(400, "Tag is required")
        deleted = 0
        with suppress(Refused):
            deleted = await self._view.store.registry.remove_tag(parse_tag(text))
        if not deleted:
            return error(404, "No registrations found for this tag")
        return web.json_response({"message": f"Deleted {deleted} registration(s)", "deleted": deleted})

    async def events(self, request: web.Request) -> web.Response:
        text = request.query.get("limit", "")
        limit = int(text) if text.isdecimal() and len(text) < 10 else _DEFAULT_EVENTS
        events = [
            {"event": event.name, "details": event.details, "time": reports.iso_time(event.time)}
            for event in self._view.activity.events(limit)
        ]
        return web.json_response({"count": len(events), "events": events})

    async def ingest(self, request: web.Request) -> web.Response:
        if (request.content_length or 0) > MAX_INGEST_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_INGEST_BYTES, request.content_length or 0)
        tally = await self._view.intake.ingest(_messages(await request.read()))
        accepted = sum(tally.pop(outcome, 0) for outcome in ACCEPTED_OUTCOMES)
        return web.json_response({"accepted": accepted, "refused": tally})


def _messages(body: bytes) -> Iterable[bytes]:
    """One JSON value, which may span lines, or else JSON Lines."""
    body = body.removeprefix(b"\xef\xbb\xbf").strip()
    if len(body) <= MAX_MESSAGE_BYTES or body.startswith((b"{\n", b"{\r")):
        with suppress(msgspec.DecodeError, RecursionError):
            msgspec.json.decode(body, type=msgspec.Raw)
            return [body]
    return filter(None, map(bytes.strip, io.BytesIO(body)))
