"""`pombo-push export`, `import` and `rekey`."""

import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pombo_push.console import JsonFlag, report
from pombo_push.errors import ConfigError

if TYPE_CHECKING:
    from coincurve import PrivateKey

    from pombo_push.cli.session import Session

_SKIP_HINTS = {
    "endpoint_not_allowed": " (add their hosts to WEBPUSH_HOSTS and import again)",
    "full": " (raise MAX_REGISTRATIONS and import again)",
}


def export(
    file: Annotated[Path | None, typer.Argument(help="By default, pombo-relay-export-<time>.json.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write every registration to a file that `import` restores. It holds the tokens in clear."""
    from pombo_push.admin.reports import iso_time
    from pombo_push.cli.session import with_store
    from pombo_push.transfer.exporting import export_file

    now = time.time()
    path = file or Path(f"pombo-relay-export-{int(now * 1000)}.json")
    count = with_store(lambda session: export_file(session.store, path, iso_time(now), replace=force))
    text = f"Wrote {count:,} registrations to {path}. Anyone who reads it can push to those devices."
    report({"file": str(path), "registrations": count}, as_json, lambda _: text)


def import_rows(
    file: Annotated[Path, typer.Argument(help="A Node relay's tokens.db or export, or one of our exports.")],
    as_json: JsonFlag = False,
) -> None:
    """Add a file's registrations to the store. Safe to repeat; the file is not changed."""
    from pombo_push.cli.session import progress, with_store
    from pombo_push.transfer.importing import import_file

    if not file.is_file():
        raise ConfigError(f"cannot read {file}: there is no such file")
    with progress("Importing") as show:
        done = with_store(
            lambda session: import_file(session.store, file, session.settings.webpush_hosts, show),
            create=True,
        )
    lines = [
        f"Read {done.rows:,} rows: {done.added:,} added, {done.known:,} known already, "
        f"{done.skipped.total():,} skipped."
    ]
    lines += [
        f"  {reason}: {count:,}{_SKIP_HINTS.get(reason, '')}" for reason, count in done.skipped.most_common()
    ]
    data = {"rows": done.rows, "added": done.added, "known": done.known, "skipped": done.skipped}
    report(data, as_json, lambda _: "\n".join(lines))
    if "full" in done.skipped:
        raise typer.Exit(1)


def rekey(
    generate: Annotated[
        bool, typer.Option("--generate", help="First replace the key in DATA_DIR/keys.env with a new one.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Move the store from RELAY_PREVIOUS_KEY to RELAY_PRIVATE_KEY. Stop the relay first. Safe to repeat."""
    from pombo_push.cli.session import progress, with_store
    from pombo_push.protocol.ethereum import address_of
    from pombo_push.store.store import Store
    from pombo_push.transfer import rekeying

    async def work(session: "Session") -> dict[str, Any]:
        previous, current = session.identity.previous_key, session.identity.relay_key
        if generate and (
            previous is None or await session.store.owner() in (None, session.store.keyring.check)
        ):
            await session.store.check()
            await rekeying.require_stopped(session.store)
            previous, current = current, _replace_saved_key(session)
        if previous is None:
            raise ConfigError(
                "set RELAY_PREVIOUS_KEY to the store's key and RELAY_PRIVATE_KEY to the new one, "
                "or add --generate"
            )
        old, new = (
            Store(session.store.database.client, key, session.settings.max_registrations)
            for key in (previous, current)
        )
        with progress("Moving") as show:
            return {
                "moved": await rekeying.rekey(old, new, show),
                "relayAddress": address_of(current.public_key),
            }

    def render(data: dict[str, Any]) -> str:
        if data["moved"] is None:
            return f"The store already has the key of {data['relayAddress']}."
        return (
            f"Moved {data['moved']:,} registrations to the key of {data['relayAddress']}.\n"
            "Envelopes sealed to the old key are opened for as long as RELAY_PREVIOUS_KEY is set."
        )

    report(with_store(work, check_key=False), as_json, render)


def _replace_saved_key(session: "Session") -> "PrivateKey":
    from coincurve import PrivateKey

    from pombo_push.identity import keys_file, save_keys, saved_keys

    settings, key = session.settings, PrivateKey()
    if settings.relay_private_key or settings.relay_previous_key:
        raise ConfigError(
            "--generate does not edit your settings: rename RELAY_PRIVATE_KEY to RELAY_PREVIOUS_KEY, take a "
            "new one from `pombo-push generate-keys --stdout`, and run `pombo-push rekey`"
        )
    if session.identity.previous_key:
        raise ConfigError(
            f"a changeover is under way; to end it, delete RELAY_PREVIOUS_KEY from {keys_file(settings)}"
        )
    keys = replace(saved_keys(settings), relay_private_key=key, relay_previous_key=session.identity.relay_key)
    save_keys(settings, keys, overwrite=True)
    return key
