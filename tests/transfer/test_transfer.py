import json
import time

import pytest
from coincurve import PrivateKey

from pombo_push.errors import ConfigError
from pombo_push.protocol.messages import ChannelType, Lane, Payload
from pombo_push.protocol.subscription import ApnsToken, FcmInstallation, FcmToken, parse_subscription
from pombo_push.providers.hosts import WebPushHosts
from pombo_push.store.records import History, day_of
from pombo_push.store.schedule import LaneWakes, Settlement
from pombo_push.store.store import Store
from pombo_push.transfer.exporting import export_file
from pombo_push.transfer.importing import import_file
from pombo_push.transfer.rekeying import rekey
from tests.support.messages import browser_subscription
from tests.support.node_relay import JUNK_REASONS, junk_rows, node_row, write_node_export, write_tokens_db


def load(store, path):
    return import_file(store, path, WebPushHosts(), lambda _: None)


async def contents(store):
    return {
        (shelf.tag, d.subscription, d.history) async for shelf, page in store.registry.walk() for d in page
    }


async def fill(store):
    kinds = [FcmToken("a"), FcmInstallation("a"), ApnsToken("ab" * 32)]
    kinds.append(parse_subscription({**browser_subscription(), "expirationTime": 1_900_000_000_000}))
    rows = [
        store.registry.row(f"0x0{n}", kind, History(100, 200, 300 * (n % 2)))
        for n in range(4)
        for kind in kinds
    ]
    await store.registry.write(rows)
    return await contents(store)


@pytest.mark.parametrize("write", [write_tokens_db, write_node_export])
async def test_a_node_relays_rows_come_in_once_and_junk_is_counted(store, tmp_path, write):
    browser = browser_subscription()
    rows = [
        *junk_rows(),
        node_row(browser, days_ago=40),
        node_row(json.dumps(browser, indent=1), days_ago=10),
        node_row(browser_subscription("https://example.org/x")),
        *(node_row({"fcmToken": f"t{n}"}, f"0x{n % 256:02x}") for n in range(2500)),
    ]
    path = write(tmp_path / "a file #1?", rows)
    before, report = path.read_bytes(), await load(store, path)
    assert (report.added, report.known, report.skipped) == (
        2501,
        1,
        {**JUNK_REASONS, "endpoint_not_allowed": 1},
    )
    stored, today = await contents(store), day_of(time.time())
    assert ("0x3f", parse_subscription(browser), History(today - 45, today - 10)) in stored

    again = await load(store, path)
    assert (again.added, again.known, await contents(store), path.read_bytes()) == (0, 2502, stored, before)


@pytest.mark.parametrize("value", [None, "yesterday", -1, 0, 2**62])
async def test_a_senseless_time_counts_as_today(store, tmp_path, value):
    await load(store, write_tokens_db(tmp_path / "tokens.db", [("0x3f", '{"fcmToken":"a"}', value, value)]))
    assert await contents(store) == {
        ("0x3f", FcmToken("a"), History(day_of(time.time()), day_of(time.time())))
    }


async def test_a_time_in_milliseconds_is_read_as_such(store, tmp_path):
    row = ("0x3f", '{"fcmToken":"a"}', 1_728_000_000_000, 1_728_086_400)
    await load(store, write_tokens_db(tmp_path / "tokens.db", [row]))
    assert await contents(store) == {("0x3f", FcmToken("a"), History(20_000, 20_001))}


async def test_export_wipe_import_gives_the_same_devices_under_any_key(store, tmp_path, redis_server):
    stored, path = await fill(store), tmp_path / "export.json"
    assert await export_file(store, path, "now", replace=False) == 16
    export = json.loads(path.read_text())
    assert (path.stat().st_mode & 0o777, export["format"], export["summary"]["registrations"]) == (
        0o600,
        1,
        16,
    )
    with pytest.raises(ConfigError, match="--force"):
        await export_file(store, path, "later", replace=False)

    redis_server.client.flushall()
    other = Store(store.database.client, PrivateKey(), 100)
    path.write_text(json.dumps(export, indent=4, sort_keys=True).replace("\n", "\r\n"), encoding="utf-8-sig")
    await load(other, path)
    assert await contents(other) == stored


async def test_nothing_exports_and_imports_as_nothing(store, tmp_path):
    await export_file(store, tmp_path / "export.json", "now", replace=True)
    for path in (tmp_path / "export.json", write_tokens_db(tmp_path / "tokens.db", [])):
        assert (await load(store, path)).rows == 0


@pytest.mark.parametrize(
    ("data", "hint"),
    [
        (b"", "neither"),
        (b'{"data":{"registrations":[{"tag":"0x3f","push_token":"SECRET', "neither"),
        (b'{"format":2,"data":{"registrations":[]}}', "upgrade"),
        (b'{"SECRET":1}', "not an export"),
        (b"SQLite format 3\0" + b"SECRET" * 200, "not a whole tokens.db"),
    ],
)
async def test_a_wrong_file_is_named_and_not_quoted(store, tmp_path, data, hint):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(ConfigError, match=hint) as error:
        await load(store, tmp_path / "file")
    assert "SECRET" not in str(error.value)


class Interrupted(Exception):
    pass


async def test_rekey_survives_an_interruption_before_any_command(store, redis_server):
    stored, new = await fill(store), Store(store.database.client, PrivateKey(), 1)
    left = 0

    def interruptible(call):
        async def counted(*arguments, **options):
            nonlocal left
            if (left := left - 1) == 0:
                raise Interrupted
            return await call(*arguments, **options)

        return counted

    for each in (store, new):
        each.database.call = interruptible(each.database.call)
    for allowed in range(1, 200):
        left = allowed
        try:
            await rekey(store, new, lambda _: None)
            break
        except Interrupted:
            owner = store if await store.owner() == store.keyring.check else new
            assert await contents(owner) == stored
    left = -1
    assert (allowed > 20, await new.owner(), await contents(new)) == (True, new.keyring.check, stored)
    assert redis_server.client.keys(f"*{store.keyring.check}*") == []


async def test_rekey_keeps_the_wakes_that_are_owed_and_waits_for_relays_to_stop(store):
    await fill(store)
    new, schedule = Store(store.database.client, PrivateKey(), 100), store.schedule
    await schedule.wake([LaneWakes("0x00", Lane.KEYS, 0, [(b"", ChannelType.KEYS)])])
    job = await schedule.next_job("fcm", "one", 1)
    await schedule.begin(job, 0)
    page = (await store.registry.page(job.shelf, 0)).devices
    await schedule.settle(
        job, Payload("0x00", ChannelType.KEYS, 1), page, Settlement(retries=[(page[0], 600, 1)]), 1
    )
    await schedule.finish(job)
    await schedule.tick("one", [])
    with pytest.raises(ConfigError, match="stop it first"):
        await rekey(store, new, lambda _: None)
    await schedule.leave("one")
    assert await rekey(store, new, lambda _: None) == 16
    assert (await new.schedule.next_job("fcm", "two", 1)).name == job.name
