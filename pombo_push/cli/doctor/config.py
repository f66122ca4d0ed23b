"""The checks that need no network: settings, keys, the contact address and the data folder."""

import os
import re
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from pombo_push.cli.doctor.findings import Check, Finding, sentence
from pombo_push.errors import ConfigError
from pombo_push.identity import Identity, keys_file, load_identity, saved_keys
from pombo_push.protocol.proof import DEFAULT_DIFFICULTY
from pombo_push.providers.credentials import contact_problem
from pombo_push.settings import NAMES, Settings, read_values, settings_from

SETTINGS, KEYS, CONTACT, FILES = map(Check, ("settings", "keys", "contact", "files"))

_CORRECT = "Correct it in the environment or .env; config/env.example shows each setting's form."
_PARTNERS = (
    ("VAPID_PRIVATE_KEY", "VAPID_PUBLIC_KEY"),
    ("APNS_KEY", "APNS_KEY_ID", "APNS_TEAM_ID", "APNS_TOPIC"),
)
_EXAMPLE_DOMAIN = re.compile(r"[@/.]example\.(com|org|net)(/|$)", re.IGNORECASE)


def read_settings(values: Mapping[str, str] | None) -> tuple[Settings | None, list[Finding]]:
    try:
        values = read_values() if values is None else values
    except ConfigError as error:
        return None, [SETTINGS.error(error, _CORRECT)]
    try:
        settings = settings_from(values)
        settings.egress.new_ssl_context()
    except ConfigError as error:
        errors = {str(each): each for each in (error, *_every_error(values))}
        return None, [SETTINGS.error(each, _CORRECT) for each in errors.values()]
    return settings, [SETTINGS.ok("Every setting can be read.")]


def _every_error(values: Mapping[str, str]) -> Iterator[ConfigError]:
    """The relay stops at the first bad setting. Parsing each alone, or with its partners, finds them all."""
    alone = [(name,) for name in NAMES if not any(name in group for group in _PARTNERS)]
    for group in (*alone, *_PARTNERS):
        try:
            settings_from({name: values.get(name, "") for name in group})
        except ConfigError as error:
            yield error


def read_keys(settings: Settings) -> tuple[Identity | None, list[Finding]]:
    """Never makes a key, as `load_identity` would."""
    try:
        saved = Settings() if settings.relay_private_key and settings.vapid else saved_keys(settings)
        needed = {
            "RELAY_PRIVATE_KEY": settings.relay_private_key or saved.relay_private_key,
            "VAPID_PRIVATE_KEY": settings.vapid or saved.vapid,
        }
        if missing := " or ".join(name for name, key in needed.items() if key is None):
            text = f"There is no {missing} in the settings or in {keys_file(settings)}."
            fix = (
                "Go to the relay's folder, or restore its keys. For a new relay: `pombo-push generate-keys`."
            )
            return None, [KEYS.fail(text, fix)]
        identity = load_identity(settings, create=False)
    except ConfigError as error:
        return None, [KEYS.error(error, "Run this as the relay's user. If the file is damaged, restore it.")]
    return identity, [KEYS.ok(f"The relay is {identity.address}, and its VAPID keys are a pair.")]


def inspect(settings: Settings) -> Iterator[Finding]:
    yield _contact(settings.vapid_email)
    if settings.pow_difficulty > DEFAULT_DIFFICULTY:
        yield SETTINGS.fail(
            f"POW_DIFFICULTY is {settings.pow_difficulty}, but Pombo's apps prove {DEFAULT_DIFFICULTY}, "
            "so nearly all their wakes are refused.",
            "Unset POW_DIFFICULTY.",
        )
    yield from _files(settings)


def _contact(subject: str) -> Finding:
    fix = "Set VAPID_EMAIL to an address at which push services can reach you."
    if problem := contact_problem(subject):
        return CONTACT.fail(sentence(problem.rpartition(": ")[0] or problem), fix)
    if _EXAMPLE_DOMAIN.search(subject):
        return CONTACT.warn(f"VAPID_EMAIL is a placeholder, {subject.removeprefix('mailto:')}.", fix)
    return CONTACT.ok(f"Push services are given {subject}.")


def _files(settings: Settings) -> Iterator[Finding]:
    folder = settings.data_dir
    try:
        for path in filter(Path.is_file, (Path(".env"), keys_file(settings))):
            if path.stat().st_mode & stat.S_IROTH:
                yield FILES.warn(f"Every user may read {path}, which may hold keys.", f"chmod 600 {path}")
        ours = [*folder.glob("control"), *folder.glob("redis"), *folder.glob("redis/**/*")]
        barred = next((path for path in ours if path.exists() and not os.access(path, os.W_OK)), None)
    except OSError:
        barred = folder
    if barred:
        yield FILES.fail(
            f"This user cannot write to {barred}.",
            f"Run this as the relay's user. If it is, give it all of {folder.absolute()} with chown -R.",
        )
