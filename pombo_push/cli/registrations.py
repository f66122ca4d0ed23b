"""The Node relay's commands: `stats`, `list`, `events`, `delete` and `clean-expired`."""

import sys
import time
from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pombo_push.console import JsonFlag, report
from pombo_push.errors import ConfigError

if TYPE_CHECKING:
    from pombo_push.cli.session import Session

Force = Annotated[bool, typer.Option("--force", help="Do it. Without this, only show what would go.")]
_TOP_TAGS = 10
_ALL_EVENTS = 100_000
_NODE_EXPIRY_DAYS = 30


def stats(as_json: JsonFlag = False) -> None:
    """Show registrations by tag and service, the last day's fan-outs, and recent events by name."""
    from pombo_push.admin import reports
    from pombo_push.admin.control import ask_relay
    from pombo_push.cli.session import with_store

    async def work(session: "Session") -> dict[str, Any]:
        recent = await ask_relay(session.settings, f"/admin/events?limit={_ALL_EVENTS}") or {"events": []}
        by_event = Counter(event["event"] for event in recent["events"])
        return {
            **await reports.stats(session.store, session.identity),
            "byEvent": dict(by_event.most_common()),
        }

    def render(data: dict[str, Any]) -> str:
        sections = {
            "By service": data["byService"],
            f"Largest of {len(data['byTag'])} tags": {
                row["tag"]: row["count"] for row in data["byTag"][:_TOP_TAGS]
            },
            "Recent events": data["byEvent"],
        }
        lines = [
            f"{'Registrations':<34}{data['registrations']:>10,}",
            f"{'Fan-outs in 24 hours':<34}{data['pushesToday']:>10,}",
        ]
        for title, counts in sections.items():
            if counts:
                lines += ["", title, *(f"  {name:<32}{count:>10,}" for name, count in counts.items())]
        return "\n".join(lines)

    report(with_store(work), as_json, render)


def list_devices(
    tag: Annotated[str | None, typer.Argument(help="Only this tag, such as 0x3f.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List registrations by tag, newest first. A token is shown as its service and a short id."""
    from pombo_push.admin import reports
    from pombo_push.cli.session import with_store
    from pombo_push.protocol.tags import parse_tag

    only = None if tag is None else parse_tag(tag.lower())

    async def work(session: "Session") -> None:
        if as_json:
            async for piece in reports.listing_json(session.store, only, time.time()):
                sys.stdout.buffer.write(piece)
            sys.stdout.buffer.write(b"\n")
            return
        count = 0
        print(f"TAG   {'DEVICE':<22}{'CREATED':<12}{'UPDATED':<12}STATE")
        async for rows in reports.listing(session.store, only, time.time()):
            count += len(rows)
            print(
                "\n".join(
                    f"{r.tag}  {r.token:<22}{r.created[:10]}  {r.updated[:10]}  {r.state}" for r in rows
                )
            )
        print(_devices(count))

    with_store(work)


def events(
    limit: Annotated[int, typer.Argument(min=1, max=_ALL_EVENTS)] = 50, as_json: JsonFlag = False
) -> None:
    """Show the running relay's recent events, newest first. They are kept in memory only."""
    import asyncio

    from pombo_push.admin.control import ask_relay
    from pombo_push.identity import load_identity
    from pombo_push.settings import load_settings

    settings = load_settings()
    load_identity(settings, create=False)
    answer = asyncio.run(ask_relay(settings, f"/admin/events?limit={limit}"))
    if answer is None:
        print("No relay is running here, and events are not kept on disk.", file=sys.stderr)

    def render(data: dict[str, Any]) -> str:
        lines = [
            f"{event['time']}  {event['event']:<20} {event['details'] or ''}".rstrip()
            for event in data["events"]
        ]
        return "\n".join(lines) or "No events."

    report(answer or {"count": 0, "events": []}, as_json, render)


def delete(
    tag: Annotated[str, typer.Argument(help="Such as 0x3f.")],
    token: Annotated[
        str | None, typer.Argument(help="Part of a token or endpoint, or an id from `list`.")
    ] = None,
    force: Force = False,
    as_json: JsonFlag = False,
) -> None:
    """Remove every device under a tag, or the first whose token contains the text."""
    from pombo_push.admin.reports import token_name
    from pombo_push.cli.session import with_store
    from pombo_push.protocol.subscription import subscription_json
    from pombo_push.protocol.tags import parse_tag

    only = parse_tag(tag.lower())
    if token is not None and not token.strip():
        raise ConfigError("the token text is empty; leave it out to remove the whole tag")

    async def whole_tag(session: "Session") -> dict[str, Any]:
        matched = sum((await session.store.registry.counts(only)).values())
        return {"matched": matched, "deleted": await session.store.registry.remove_tag(only) if force else 0}

    async def one_device(session: "Session") -> dict[str, Any]:
        assert token is not None
        async for shelf, devices in session.store.registry.walk(only):
            for device in devices:
                name = token_name(shelf, device)
                if token in (name, device.short_id) or token in subscription_json(device.subscription):
                    deleted = await session.store.registry.remove(shelf, [device]) if force else 0
                    return {"matched": 1, "deleted": deleted, "token": name}
        return {"matched": 0, "deleted": 0}

    report(with_store(whole_tag if token is None else one_device), as_json, _render_removal)


def clean_expired(
    days: Annotated[
        int, typer.Option(min=1, max=36_500, help="Days without a sign of life.")
    ] = _NODE_EXPIRY_DAYS,
    force: Force = False,
    as_json: JsonFlag = False,
) -> None:
    """Remove the devices that have neither registered again nor accepted a push for 30 days."""
    from pombo_push.cli.session import with_store
    from pombo_push.store.records import day_of

    async def work(session: "Session") -> dict[str, Any]:
        steps = session.store.registry.expire(day_of(time.time()) - days, preview=not force)
        matched = sum([count async for count in steps])
        return {"matched": matched, "deleted": matched if force else 0}

    report(with_store(work), as_json, _render_removal)


def _devices(count: int) -> str:
    return f"{count:,} registration{'' if count == 1 else 's'}"


def _render_removal(data: dict[str, Any]) -> str:
    if data["deleted"]:
        return f"Removed {data.get('token') or _devices(data['deleted'])}."
    if data["matched"]:
        return f"Would remove {data.get('token') or _devices(data['matched'])}. Add --force to do it."
    return "Nothing matches."
