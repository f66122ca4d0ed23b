"""`pombo-push generate-keys` and `info`."""

from typing import TYPE_CHECKING, Annotated

import typer

from pombo_push.console import JsonFlag, report

if TYPE_CHECKING:
    from pombo_push.identity import Identity
    from pombo_push.settings import Settings
    from pombo_push.streamr.config import EntryPoint

Info = dict[str, str | None]

_LABELS = {
    "mode": "Mode",
    "entryPoint": "Entry point",
    "pushStream": "Push stream",
    "relayAddress": "Relay address",
    "relayKey": "Relay key",
    "vapidPublicKey": "VAPID public key",
    "providers": "Providers",
    "redis": "Redis",
    "statusPage": "Status page",
}
_MODES = {
    "own": "private: the entry point of a Streamr network of its own (set PUSH_STREAM_ID for the public one)",
    "joined": "joins the Streamr network at STREAMR_ENTRY_POINTS",
    "public": "joins the public Streamr network",
}


def describe(
    settings: "Settings",
    identity: "Identity",
    entry_point: "EntryPoint | None" = None,
    admin_url: str | None = None,
) -> Info:
    configured = {"Web Push": True, "FCM": settings.fcm_service_account, "APNs": settings.apns}
    if admin_url is None and settings.admin_port:
        admin_url = f"http://{settings.admin_host}:{settings.admin_port}"
    return {
        "mode": _MODES[identity.network],
        **identity.describe(entry_point),
        "providers": ", ".join(name for name, is_set in configured.items() if is_set),
        "redis": str(settings.redis_url or f"private, in {settings.data_dir / 'redis'}"),
        "statusPage": admin_url,
    }


def render_info(info: Info) -> str:
    lines = [f"{label:<17}{info[name]}" for name, label in _LABELS.items() if info[name]]
    wake = (
        f"pombo-client wake STREAM_ID --entry-point {info['entryPoint']} --push-stream {info['pushStream']}"
    )
    return "\n".join([*lines, "", "To wake a channel:", f"  {wake}"])


def generate_keys(
    stdout: Annotated[
        bool, typer.Option("--stdout", help="Print new secret keys as .env lines, and save nothing.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Make the relay key and the VAPID pair in DATA_DIR/keys.env. Keys that exist are never replaced."""
    from coincurve import PrivateKey

    from pombo_push.identity import keys_file, keys_text, load_identity, saved_keys
    from pombo_push.providers.credentials import VapidKey
    from pombo_push.settings import Settings, load_settings

    if stdout:
        text = keys_text(Settings(relay_private_key=PrivateKey(), vapid=VapidKey.generate()))
        report(dict(line.split("=") for line in text.split()), as_json, lambda _: text.rstrip())
        return
    settings = load_settings()
    before = keys_text(saved_keys(settings))
    identity = load_identity(settings)
    created = keys_text(saved_keys(settings)) != before
    headline = (
        f"Saved new keys in {keys_file(settings)}. Back that file up."
        if created
        else "The keys exist already; nothing was changed."
    )
    info = describe(settings, identity)
    report({**info, "created": created}, as_json, lambda _: f"{headline}\n\n{render_info(info)}")


def info(as_json: JsonFlag = False) -> None:
    """Show the relay's mode and what a client needs. Nothing secret is shown."""
    from pombo_push.identity import load_identity
    from pombo_push.settings import load_settings

    settings = load_settings()
    report(describe(settings, load_identity(settings, create=False)), as_json, render_info)
