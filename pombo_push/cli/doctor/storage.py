"""Redis: whether it answers, keeps its data and has our key. Also the devices under one tag."""

import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

from redis.asyncio import RedisCluster

from pombo_push.admin.advice import SERVICE_NAMES, fix_for
from pombo_push.admin.status import THIN_CROWD, is_configured
from pombo_push.cli.doctor import clock
from pombo_push.cli.doctor.findings import Check, Finding, counted
from pombo_push.cli.doctor.questions import Question
from pombo_push.cli.session import open_session
from pombo_push.errors import ConfigError, Unavailable
from pombo_push.identity import Identity
from pombo_push.settings import Settings
from pombo_push.store.private import find_server
from pombo_push.store.records import Shelf, family_of
from pombo_push.store.store import Store

REDIS, STORE, CHANNEL = CHECKS = tuple(map(Check, ("redis", "store", "channel")))

_NEARLY_FULL = 0.9
_REGISTER = "Turn notifications for the channel off and on in the app."


async def inspect(settings: Settings, identity: Identity) -> AsyncIterator[Finding]:
    if _never_started(settings):
        yield REDIS.ok(f"The first start will run {find_server()} as the private Redis.")
        return
    try:
        async with open_session(settings, identity) as session:
            async for finding in _inspect(settings, session.store):
                yield finding
    except (Unavailable, ConfigError) as error:
        where = f"at {settings.redis_url}" if settings.redis_url else f"in {settings.data_dir / 'redis'}"
        yield REDIS.error(error, f"Check REDIS_URL, and that the Redis {where} is running and well.")


def _never_started(settings: Settings) -> bool:
    return settings.redis_url is None and not (settings.data_dir / "redis").exists()


async def _inspect(settings: Settings, store: Store) -> AsyncIterator[Finding]:
    database, options = store.database, dict[str, Any]()
    await store.owner()  # A cluster's client learns its nodes with its first command.
    if isinstance(database.client, RedisCluster):
        options["target_nodes"] = database.client.get_node_from_key(database.meta)
    asked = time.time()
    # INFO, unlike CONFIG, is open on hosted servers.
    info = await database.call("info", **options)
    answered = time.time()
    for finding in _server(info):
        yield finding
    if settings.redis_url and "server_time_usec" in info:
        yield clock.compare("Redis", info["server_time_usec"] / 1e6, asked, answered)
    if not info.get("aof_enabled"):
        yield await _snapshots(store, options)
    try:
        await store.check()
    except ConfigError as error:
        yield STORE.error(error, "Restore the key.")
        return
    for finding in _contents(settings, await store.registry.counts()):
        yield finding


def _server(info: Mapping[str, Any]) -> Iterator[Finding]:
    name = (
        f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {info['redis_version']}"
    )
    yield REDIS.ok(f"{name} answers{', and keeps an append-only file' if info.get('aof_enabled') else ''}.")
    if info.get("role") == "slave":
        yield REDIS.fail("This Redis is a replica, which takes no writes.", "Point REDIS_URL at the primary.")
    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        yield REDIS.fail("Redis cannot write to its disk.", "Free some space, and check its folder's owner.")
    limit, policy = info.get("maxmemory", 0), info.get("maxmemory_policy", "noeviction")
    if policy != "noeviction":
        # Devices' keys have no expiry, so the volatile policies can take only scheduling keys.
        say = REDIS.fail if limit and policy.startswith("allkeys") else REDIS.warn
        yield say(
            f"The eviction policy is {policy}, so a full Redis drops data without a word.",
            "Set `maxmemory-policy noeviction` in Redis's configuration.",
        )
    if limit and (share := info["used_memory"] / limit) > _NEARLY_FULL:
        say = REDIS.fail if share >= 1 else REDIS.warn
        yield say(f"Redis uses {share:.0%} of its maxmemory.", "Raise maxmemory, or lower MAX_REGISTRATIONS.")


async def _snapshots(store: Store, options: Mapping[str, Any]) -> Finding:
    fix = "Run `CONFIG SET appendonly yes`, then put it in Redis's configuration, as in config/redis.conf."
    try:
        schedule = await store.database.call("config_get", "save", **options)
    except (Unavailable, ConfigError):
        return REDIS.warn(
            "Redis keeps no append-only file, and does not say whether it takes snapshots.", fix
        )
    if any(schedule.values()):
        return REDIS.warn("Redis only takes snapshots, so a crash loses the latest registrations.", fix)
    return REDIS.fail("Redis has no persistence, so its next restart loses every device.", fix)


def _contents(settings: Settings, counts: Mapping[Shelf, int]) -> Iterator[Finding]:
    by_service = Counter[str]()
    for shelf, count in counts.items():
        by_service[family_of(shelf.service)] += count
    total = by_service.total()
    yield STORE.ok(f"The relay's key opens the store, which has {counted(total, 'registration')}.")
    if total >= _NEARLY_FULL * settings.max_registrations:
        say = STORE.fail if total >= settings.max_registrations else STORE.warn
        yield say(
            f"The store has {total:,} of at most {settings.max_registrations:,} registrations.",
            "Raise MAX_REGISTRATIONS, or run `pombo-push clean-expired`.",
        )
    for service, count in by_service.items():
        if not is_configured(settings, service):
            yield Check(service).fail(
                f"{SERVICE_NAMES[service]} is not set up, and has {counted(count, 'registration')}.",
                fix_for(service, "not_configured"),
            )


async def inspect_tag(settings: Settings, identity: Identity, question: Question) -> AsyncIterator[Finding]:
    tag, states, now = question.tag, defaultdict[str, Counter[str]](Counter), time.time()
    assert tag is not None
    own_id, own_state = None, None
    if not _never_started(settings):
        async with open_session(settings, identity) as session:
            await session.store.check()
            if question.subscription:
                own_id = session.store.keyring.device_id(tag, question.subscription)
            async for shelf, devices in session.store.registry.walk(tag):
                states[family_of(shelf.service)].update(device.history.state(now) for device in devices)
                own_state = next((d.history.state(now) for d in devices if d.id == own_id), own_state)

    total = sum(counts.total() for counts in states.values())
    text, data = f"Tag {tag} has {counted(total, 'device')}.", {"tag": tag, "devices": total}
    if not total:
        fix = f"{_REGISTER} Give its message stream, which ends in -1, and --gated if it is closed or paid."
        yield CHANNEL.fail(text, fix, **data)
    else:
        yield CHANNEL.ok(text + (" So few hide one another poorly." if total < THIN_CROWD else ""), **data)
    for service, counts in states.items():
        yield _service_under_tag(settings, service, counts)
    if own_state:
        yield CHANNEL.ok(f"The subscription is one of them; its state is {own_state}.")
    elif question.subscription:
        yield CHANNEL.fail(f"The subscription is not registered under {tag}.", _REGISTER)


def _service_under_tag(settings: Settings, service: str, counts: Counter[str]) -> Finding:
    check, states = Check(service), dict(counts.most_common())
    text = f"{SERVICE_NAMES[service]}: {', '.join(f'{count:,} {state}' for state, count in states.items())}."
    if not is_configured(settings, service):
        return check.fail(f"{text} It is not set up.", fix_for(service, "not_configured"), **states)
    if counts["failing"] or counts["suspended"]:
        return check.warn(text, "`pombo-push events` has the service's reason for refusing them.", **states)
    return check.ok(text, **states)
