"""`pombo-push doctor` and `health`."""

from pathlib import Path
from typing import Annotated

import typer

from pombo_push.console import JsonFlag, report
from pombo_push.errors import ConfigError, Unavailable


def doctor(
    channel: Annotated[
        str | None,
        typer.Option(metavar="STREAM_ID", help="Only show the devices under this channel's tag."),
    ] = None,
    gated: Annotated[bool, typer.Option("--gated", help="The channel is closed, gated or paid.")] = False,
    push: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            allow_dash=True,
            readable=False,
            help="Only send one push to the subscription in this JSON file (-: standard input).",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check the whole way from an app to a phone, and give the fix for each fault. Exits with 1 if any."""
    import uvloop

    from pombo_push.cli.doctor import findings, questions

    if gated and channel is None:
        raise ConfigError("--gated describes a channel; add --channel STREAM_ID")
    question = questions.Question(
        None if channel is None else questions.tag_of(channel, gated=gated),
        None if push is None else questions.subscription_in(push),
    )
    # Only now, so that a mistyped argument is refused at once.
    from pombo_push.cli.doctor.checkup import examine

    found = uvloop.run(examine(question))
    report(findings.as_data(found), as_json, lambda _: findings.render(found))
    if findings.failed(found):
        raise typer.Exit(1)


def health(as_json: JsonFlag = False) -> None:
    """Exit with 0 if the relay in this folder is ready. For containers; it works with ADMIN_PORT=0 too."""
    import asyncio

    from pombo_push.admin.control import ask_relay
    from pombo_push.settings import load_settings

    async def ask() -> None:
        settings = load_settings()
        alive, ready = await asyncio.gather(ask_relay(settings, "/healthz"), ask_relay(settings, "/readyz"))
        if alive is None or ready is None:
            raise Unavailable(f"no relay answers in {settings.data_dir}")
        if alive["status"] != "ok" or not ready["ready"]:
            raise Unavailable(f"the relay is not ready: {ready['reason'] or 'its loops are stuck'}")

    asyncio.run(ask())
    report({"ready": True}, as_json, lambda _: "ready")
