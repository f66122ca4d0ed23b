"""The real command, in an operator's folder, on the private Redis."""

import json
import signal

import psutil
import pytest
from coincurve import PrivateKey

from pombo_push.protocol.ethereum import address_of
from pombo_push.providers.credentials import VapidKey
from tests.support import eventually
from tests.support.messages import sealed, wake
from tests.support.node_relay import JUNK_REASONS, junk_rows, node_row, write_node_export, write_tokens_db


async def test_failures_are_one_line_and_leave_an_empty_folder_empty(folder):
    cases = [
        (["stats"], {}, "no relay here"),
        (["events"], {}, "no relay here"),
        (["list", "0x3f1"], {}, "two lower-case hex digits"),
        (["import", "absent.db"], {}, "no such file"),
        (["run"], {"POW_DIFFICULTY": "four"}, "POW_DIFFICULTY: expected a whole number"),
    ]
    for arguments, settings, hint in cases:
        done = await folder.cli(*arguments, **settings)
        assert (done.returncode, done.stdout, done.stderr.count("\n"), hint in done.stderr) == (
            1,
            "",
            1,
            True,
        ), done.stderr
    assert list(folder.path.iterdir()) == []
    assert "clean-expired" in (await folder.cli()).stdout


async def test_generate_keys_shows_no_secret_and_never_replaces_a_key(folder):
    first = await folder.cli("generate-keys")
    saved = (folder.path / "data/keys.env").read_text()
    assert not any(line.split("=")[1] in first.stdout for line in saved.split() if "PRIVATE" in line)
    second = await folder.json("generate-keys")
    assert (second["created"], second["relayKey"] in first.stdout) == (False, True)
    assert (await folder.json("generate-keys", "--stdout"))["RELAY_PRIVATE_KEY"] not in saved
    assert (folder.path / "data/keys.env").read_text() == saved


@pytest.mark.parametrize("running", [False, True], ids=["stopped", "running"])
async def test_the_node_relays_commands(folder, running):
    rows = [
        node_row({"fcmToken": token}, tag, days)
        for token, tag, days in [
            ("old", "0x01", 31),
            ("aaa", "0x3f", 29),
            ("bbb", "0x3f", 0),
            ("ccc", "0x3f", 0),
        ]
    ]
    write_node_export(folder.path / "node.json", rows + junk_rows())
    if running:
        await folder.start()
    assert await folder.json("import", "node.json") == {
        "rows": 9,
        "added": 4,
        "known": 0,
        "skipped": JUNK_REASONS,
    }
    assert (await folder.cli("list", "0x3F")).stdout.endswith("3 registrations\n")

    assert "Would remove 1 registration" in (await folder.cli("clean-expired")).stdout
    assert "Would remove 3 registrations" in (await folder.cli("delete", "0x3f")).stdout
    assert (await folder.json("clean-expired", "--force"))["deleted"] == 1
    assert (await folder.json("delete", "0x3f", "bb", "--force"))["deleted"] == 1
    exported = json.loads((folder.path / (await folder.json("export"))["file"]).read_text())
    assert sorted(row["push_token"] for row in exported["data"]["registrations"]) == [
        '{"fcmToken":"aaa"}',
        '{"fcmToken":"ccc"}',
    ]

    shown = (await folder.json("list"))["registrations"][0]["token"]
    assert (await folder.json("delete", "0x3f", shown, "--force"))["token"] == shown
    assert (await folder.json("delete", "0x3f", "--force"))["deleted"] == 1
    if running:
        await folder.ingest(b"junk")
    assert [event["event"] for event in (await folder.json("events", 5))["events"]] == [
        "handler_error"
    ] * running
    stats = await folder.json("stats")
    assert (stats["registrations"], stats["byEvent"]) == (0, {"handler_error": 1} if running else {})


async def test_a_node_relays_folder_serves_wakes_and_is_imported_only_once(folder, emulators):
    key, vapid = PrivateKey(), VapidKey.generate()
    lines = [
        f"RELAY_PRIVATE_KEY=0x{key.to_hex()}",
        f"VAPID_PUBLIC_KEY={vapid.public_text}",
        f"VAPID_PRIVATE_KEY={vapid.private_text}",
        "VAPID_EMAIL=ops@example.org",
        "STATS_RETENTION_DAYS=30",
    ]
    (folder.path / ".env").write_text("\r\n".join(lines), encoding="utf-8-sig")
    devices = [emulators.webpush.device(vapid_key=vapid.public_text), emulators.device("fcm")]
    database = write_tokens_db(
        folder.path / "data/tokens.db", junk_rows() + [node_row(each, days_ago=100) for each in devices]
    )
    before = database.read_bytes()
    async with folder:
        assert folder.info["relayAddress"] == address_of(key.public_key)
        await folder.ingest(wake())
        for device in devices:
            await device.next_push(30)
        await eventually(lambda: all_accepting(folder))
        assert (await folder.json("clean-expired", "--force"))["deleted"] == 0
        await folder.http("/admin/registrations/0x3f", "DELETE")
    async with folder:
        assert (await folder.http("/admin/stats"))[1]["registrations"] == 0
    assert (database.read_bytes(), (folder.path / "data/keys.env").exists()) == (before, False)


async def all_accepting(folder):
    return {row["state"] for row in (await folder.http("/admin/registrations"))[1]["registrations"]} == {
        "accepting"
    }


async def test_rekey_moves_the_store_and_old_envelopes_still_open(folder, emulators):
    devices = [emulators.device("apns") for _ in range(3)]
    async with folder:
        old_key = folder.relay_key
        await folder.register(devices[0])
        assert "stop it first" in (await folder.cli("rekey", "--generate")).stderr

    wrong = await folder.cli("run", RELAY_PRIVATE_KEY=PrivateKey().to_hex())
    assert (wrong.returncode, "RELAY_PRIVATE_KEY is not the key" in wrong.stderr) == (1, True)
    assert (await folder.json("rekey", "--generate"))["moved"] == 1
    assert (await folder.json("rekey"))["moved"] is None
    assert "changeover is under way" in (await folder.cli("rekey", "--generate")).stderr

    async with folder:
        assert folder.relay_key != old_key
        await folder.ingest(sealed(old_key, devices[1]), sealed(folder.relay_key, devices[2]), wake())
        for device in devices:
            await device.next_push(30)


async def test_a_taken_port_stops_start_up_with_the_settings_name(folder, tmp_path):
    async with folder:
        other = {"DATA_DIR": str(tmp_path / "other")}
        assert "ADMIN_PORT" in (await folder.cli("run", **other, STREAMR_LISTEN="127.0.0.1:0")).stderr
        assert "STREAMR_LISTEN" in (await folder.cli("run", **other, ADMIN_PORT="0")).stderr


async def test_registrations_outlive_kill_9_and_the_private_redis_does_not(folder, emulators):
    device = emulators.device()
    await folder.start()
    await folder.register(device)
    children = psutil.Process(folder.process.pid).children(recursive=True)
    await folder.stop(signal.SIGKILL)
    assert children
    await eventually(lambda: all(not c.is_running() or c.status() == psutil.STATUS_ZOMBIE for c in children))
    async with folder:
        await folder.ingest(wake())
        await device.next_push(30)
