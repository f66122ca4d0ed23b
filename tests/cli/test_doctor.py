"""`doctor` names the cause of each planted fault, and gives its fix."""

import asyncio
import json
import os
import re
import signal
import socket
import time
from email.utils import formatdate
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from coincurve import PrivateKey

from pombo_client.testing.emulators import ALWAYS, Stall
from pombo_client.testing.emulators.tls import Authority
from pombo_push.cli.doctor import clock
from pombo_push.cli.doctor.checkup import examine
from pombo_push.cli.doctor.findings import Status
from pombo_push.cli.doctor.questions import Question
from pombo_push.protocol.subscription import parse_subscription
from pombo_push.protocol.tags import channel_tag
from pombo_push.providers.credentials import VapidKey
from pombo_push.streamr.config import Address, EntryPoint
from tests.support import eventually, free_port
from tests.support.anvil import PUBLISH, Anvil, metadata_with
from tests.support.messages import TAG, browser_subscription, now_ms, sealed, wake
from tests.support.redis_servers import RedisServer, cluster_group
from tests.support.relays import QUICK, Folder
from tests.support.streamr import Cable

CHANNEL = "0x" + "ab" * 20 + "/general-1"


class Patient:
    """Sound settings for a relay on real Redis and the emulators, which a test then spoils."""

    def __init__(self, rig):
        self.rig = rig
        self.values = {
            **QUICK,
            **rig.emulators.settings(),
            "RELAY_PRIVATE_KEY": rig.key.to_hex(),
            "VAPID_PRIVATE_KEY": VapidKey.generate().private_text,
            "VAPID_EMAIL": "ops@pombo.cc",
            "DATA_DIR": str(rig.folder / "data"),
            "REDIS_URL": rig.redis_url,
            "ADMIN_PORT": "0",
            "STREAMR_LISTEN": f"127.0.0.1:{free_port()}",
        }

    async def start(self, **changes):
        self.values |= changes
        return await self.rig.start(**self.values)

    async def examine(self, question=Question(), **changes):  # noqa: B008
        return await examine(question, self.values | changes)


@pytest.fixture
def patient(rig, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Patient(rig)


def named(findings, check, cause, fix, status=Status.FAIL):
    matches = [f for f in findings if (f.check, f.status) == (check, status) and cause in f.text]
    assert len(matches) == 1, findings
    assert fix in matches[0].fix
    return matches[0]


def failures(findings):
    return [finding.check for finding in findings if finding.status is Status.FAIL]


async def test_a_sound_relay_passes_every_check_and_nobody_is_woken(patient, rig):
    await patient.start()
    devices = [(await rig.devices(kind, 1))[0] for kind in ("webpush", "fcm", "apns")]
    findings = await patient.examine()
    assert failures(findings) == []
    passed = {finding.check for finding in findings if finding.status is Status.OK}
    assert passed >= {
        "settings",
        "keys",
        "contact",
        "clock",
        "redis",
        "store",
        "relay",
        "streamr",
        "fcm",
        "apns",
    }
    assert not any(device.requests for device in devices)


async def test_every_bad_setting_is_named_at_once(patient):
    bad = {"POW_DIFFICULTY": "four", "RELAY_PRIVATE_KEY": "0xsecret", "REDIS_URL": "http://:secret@x"}
    findings = await patient.examine(**bad, APNS_TEAM_ID="", VAPID_PUBLIC_KEY=VapidKey.generate().public_text)
    for name in (*bad, "APNS_TEAM_ID", "VAPID_PUBLIC_KEY"):
        named(findings, "settings", name, "")
    assert len(findings) == 5
    assert "secret" not in repr(findings)


@pytest.mark.parametrize(
    ("changes", "check", "cause", "fix"),
    [
        ({"VAPID_EMAIL": "root@localhost"}, "contact", "Apple will refuse", "Set VAPID_EMAIL"),
        ({"POW_DIFFICULTY": "5"}, "settings", "Pombo's apps prove 4", "Unset POW_DIFFICULTY"),
        ({"SSL_CERT_FILE": __file__}, "settings", "SSL_CERT_FILE holds no PEM", "Correct it"),
        ({"RELAY_PRIVATE_KEY": ""}, "keys", "no RELAY_PRIVATE_KEY", "generate-keys"),
        ({"VAPID_PRIVATE_KEY": ""}, "keys", "no VAPID_PRIVATE_KEY", "restore its keys"),
        ({"APNS_KEY_ID": "WRONG12345"}, "apns", "403 InvalidProviderToken", "APNS_KEY_ID"),
    ],
)
async def test_a_wrong_setting(patient, changes, check, cause, fix):
    named(await patient.examine(**changes), check, cause, fix)
    assert not Path(patient.values["DATA_DIR"]).exists()


async def test_a_readable_env_file_is_a_warning(patient):
    Path(".env").touch()
    Path(".env").chmod(0o644)
    named(await patient.examine(), "files", ".env", "chmod 600", Status.WARN)


async def test_root_does_not_touch_another_users_data_folder(patient, monkeypatch):
    folder = Path(patient.values["DATA_DIR"])
    (folder / "redis").mkdir(parents=True)
    if os.geteuid() == 0:
        os.chown(folder / "redis", 12345, 12345)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    named(await patient.examine(REDIS_URL=""), "redis", "belongs to user", "not as root")
    assert list((folder / "redis").iterdir()) == []


async def test_redis_is_down(patient):
    port = free_port()
    named(
        await patient.examine(REDIS_URL=f"redis://127.0.0.1:{port}"), "redis", "does not answer", f":{port}"
    )


async def test_no_redis_is_installed(patient, monkeypatch):
    monkeypatch.setenv("PATH", "")
    named(await patient.examine(REDIS_URL=""), "redis", "nor valkey-server is on PATH", "Install one")


@pytest.mark.parametrize(
    ("lines", "status", "cause", "fix"),
    [
        (["requirepass other"], Status.FAIL, "password", "REDIS_URL"),
        (["appendonly no"], Status.FAIL, "no persistence", "appendonly yes"),
        (["appendonly no", "save 60 1"], Status.WARN, "only takes snapshots", "appendonly yes"),
        (["appendonly no", 'rename-command CONFIG ""'], Status.WARN, "does not say", "appendonly yes"),
        (["maxmemory 1gb", "maxmemory-policy allkeys-lru"], Status.FAIL, "allkeys-lru", "noeviction"),
        (["maxmemory 100kb"], Status.FAIL, "of its maxmemory", "Raise maxmemory"),
        (["replicaof 127.0.0.1 {port}"], Status.FAIL, "is a replica", "primary"),
    ],
)
async def test_a_badly_configured_redis(patient, tmp_path, redis_server, lines, status, cause, fix):
    with RedisServer(tmp_path / "other", *(line.format(port=redis_server.port) for line in lines)) as server:
        named(await patient.examine(REDIS_URL=server.url), "redis", cause, fix, status)


async def test_on_a_cluster_the_node_with_the_store_is_checked(patient, rig, tmp_path):
    with cluster_group(tmp_path / "cluster") as group:
        relay = await patient.start(REDIS_URL=group.url)
        await eventually(lambda: relay.view.why_not_ready() is None)
        assert failures(await patient.examine()) == []
        group.holder().client.config_set("appendonly", "no")
        named(await patient.examine(), "redis", "no persistence", "appendonly yes")
        await rig.stop(relay)


async def test_another_relay_key_than_the_stores(patient, rig):
    await patient.start()
    await rig.devices("fcm", 1)
    findings = await patient.examine(RELAY_PRIVATE_KEY=PrivateKey().to_hex())
    named(findings, "store", "RELAY_PRIVATE_KEY is not the key", "rekey")
    named(findings, "relay", "has other keys", "Restart")
    assert await rig.stored() == 1


async def test_a_full_store(patient, rig):
    await patient.start(MAX_REGISTRATIONS="2")
    await rig.devices("fcm", 2)
    named(await patient.examine(), "store", "2 of at most 2", "Raise MAX_REGISTRATIONS")


async def test_android_devices_without_a_service_account(patient, rig):
    await patient.start(FCM_SERVICE_ACCOUNT="")
    await rig.devices("fcm", 3)
    named(await patient.examine(), "fcm", "not set up, and has 3", "FCM_SERVICE_ACCOUNT")


async def test_a_revoked_service_account(patient, emulators):
    emulators.oauth.fail(400, "invalid_grant", message="Invalid JWT Signature.", times=ALWAYS)
    named(await patient.examine(), "fcm", "Invalid JWT Signature", "make a new one")


async def test_fcm_is_not_enabled_for_the_project(patient, emulators):
    emulators.fcm.fail(403, "PERMISSION_DENIED", times=ALWAYS)
    named(await patient.examine(), "fcm", "permission_denied", "Enable")


async def test_a_service_that_is_unreachable_or_untrusted(patient, tmp_path):
    named(await patient.examine(APNS_URL=f"https://127.0.0.1:{free_port()}"), "apns", "cannot_connect", "443")
    findings = await patient.examine(SSL_CERT_FILE=str(Authority(tmp_path).file))
    named(findings, "apns", "tls_failure", "ca-certificates")


async def test_a_check_that_hangs_ends_at_its_deadline(patient, emulators):
    emulators.apns.script(Stall(), times=ALWAYS)
    findings = await examine(Question(), patient.values, deadline=0.3)
    named(findings, "providers", "No answer within 0.3 s", "network")
    assert any(finding.check == "store" for finding in findings)


async def test_web_push_that_the_running_relay_cannot_deliver(patient, rig, emulators):
    await patient.start()
    await rig.register(emulators.webpush.device(vapid_key=VapidKey.generate().public_text))
    await rig.wake()
    named(await patient.examine(), "other", "vapid_key_mismatch", "VAPID_PRIVATE_KEY")


@pytest.mark.parametrize(
    ("message", "check", "cause", "fix"),
    [
        (lambda key: wake(at=now_ms() + 60_000), "clock", "wrong_epoch", "timedatectl"),
        (lambda key: wake(pow="f" * 64), "traffic", "bad_proof", "POW_DIFFICULTY"),
        (
            lambda key: sealed(PrivateKey().public_key, {"fcmToken": "a"}),
            "traffic",
            "another key",
            "RELAY_PRI",
        ),
        (
            lambda key: sealed(key, browser_subscription("https://push.test/a")),
            "traffic",
            "their push service",
            "WEBPUSH_HOSTS",
        ),
    ],
)
async def test_refusals_count_only_while_they_outnumber_what_is_accepted(
    patient, rig, message, check, cause, fix
):
    relay = await patient.start()
    await relay.ingest([message(rig.key.public_key) for _ in range(4)])
    named(await patient.examine(), check, cause, fix)
    await rig.devices("fcm", 4)
    await relay.ingest([wake("0x00") for _ in range(4)])
    assert failures(await patient.examine()) == []


async def test_a_stopped_relay_whose_port_is_taken(patient):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        findings = await patient.examine(ADMIN_PORT=str(holder.getsockname()[1]))
    named(findings, "relay", "No relay is running", "pombo-push run")
    named(findings, "relay", "address already in use", "ADMIN_PORT")


async def test_a_running_relay_that_has_lost_redis(patient, redis_server):
    relay = await patient.start()
    redis_server.kill()
    await eventually(relay.view.why_not_ready)
    findings = await patient.examine()
    redis_server.start()
    named(findings, "relay", "not ready: Redis does not answer", "recovers by itself")
    named(findings, "redis", "does not answer", "REDIS_URL")


async def test_a_public_url_that_leads_nowhere(patient):
    await patient.start(STREAMR_PUBLIC_URL=f"ws://127.0.0.1:{free_port()}")
    named(await patient.examine(), "streamr", "cannot reach the relay", "STREAMR_PUBLIC_URL")


async def test_a_public_url_that_only_this_machine_reaches(patient, rig, tmp_path):
    entry, front = await rig.start(DATA_DIR=str(tmp_path / "entry")), free_port()
    relay = await patient.start(
        STREAMR_ENTRY_POINTS=str(entry.entry_point), STREAMR_PUBLIC_URL=f"ws://127.0.0.1:{front}"
    )
    await eventually(lambda: relay.view.peer.status().ready)
    for _ in range(2):
        await relay.view.peer._role._test_door()
    assert relay.view.problems() == ["the entry points cannot connect to STREAMR_PUBLIC_URL"]
    async with Cable(EntryPoint(bytes(20), Address(*relay.identity.peer.listen, tls=False)), front):
        named(await patient.examine(), "streamr", "This machine reaches the relay, but", "firewall")


def nowhere():
    return f"{'ab' * 20}@ws://127.0.0.1:{free_port()}"


async def test_entry_points_that_do_not_answer(patient):
    findings = await patient.examine(STREAMR_ENTRY_POINTS=nowhere())
    named(findings, "streamr", "No entry point can be joined", "STREAMR_ENTRY_POINTS")


async def test_a_relay_is_given_time_to_join_only_when_it_has_just_started(patient):
    relay = await patient.start(STREAMR_ENTRY_POINTS=nowhere())
    examining = asyncio.create_task(patient.examine())
    assert not (await asyncio.wait([examining], timeout=0.5))[0]
    relay.activity.started -= 60
    named(await examining, "relay", "not ready", "streamr")


async def test_a_relay_with_no_port_is_reached_by_webrtc(patient, rig, tmp_path):
    entry = await rig.start(DATA_DIR=str(tmp_path / "entry"))
    relay = await patient.start(STREAMR_ENTRY_POINTS=str(entry.entry_point))
    await eventually(lambda: relay.view.peer.status().neighbours, 60)

    async def reached():
        return any("reached it by webrtc" in finding.text for finding in await patient.examine())

    await eventually(reached, 90)


@pytest.fixture(scope="module")
def anvil():
    with Anvil() as chain:
        yield chain


async def on_chain(patient, url, stream_id):
    return await patient.examine(
        PUSH_STREAM_ID=stream_id, POLYGON_RPC_URLS=url, STREAMR_ENTRY_POINTS=nowhere()
    )


async def test_the_streams_key_on_chain(patient, rig, anvil):
    ours = anvil.create_push_stream(rig.key.public_key)
    assert [f.status for f in await on_chain(patient, anvil.url, ours) if f.check == "chain"] == [Status.OK]
    theirs = anvil.create_push_stream(PrivateKey().public_key)
    named(await on_chain(patient, anvil.url, theirs), "chain", "key of another relay", "stream set-key")
    named(await on_chain(patient, anvil.url, ours + "x"), "chain", "not on Polygon", "PUSH_STREAM_ID")


async def test_a_stream_that_apps_may_not_publish_to(patient, rig, anvil):
    owner = anvil.account()
    stream_id = anvil.create_stream(owner, "/push", metadata_with(rig.key.public_key))
    named(await on_chain(patient, anvil.url, stream_id), "chain", "may not publish", "stream create")
    anvil.grant(owner, stream_id, PUBLISH)
    assert "may not publish" not in repr(await on_chain(patient, anvil.url, stream_id))


@pytest.mark.parametrize(("offset", "word"), [(600, "behind"), (-600, "ahead of")])
async def test_a_wrong_clock_and_a_broken_rpc(patient, offset, word):
    async def answer(_):
        return web.Response(status=500, headers={"Date": formatdate(time.time() + offset, usegmt=True)})

    async with RawTestServer(answer) as server:
        findings = await on_chain(patient, f"http://127.0.0.1:{server.port}/api-key", CHANNEL)
    named(findings, "clock", f"s {word} 127.0.0.1", "timedatectl")
    named(findings, "chain", "answered HTTP 500", "POLYGON_RPC_URLS")
    assert "api-key" not in repr(findings)


def test_a_slow_answer_is_not_taken_for_a_wrong_clock():
    assert clock.compare("Redis", 1030, asked=1000, answered=1060).status is Status.OK
    assert clock.compare("Redis", 1005, asked=1000, answered=1000).status is Status.WARN


async def test_a_channels_devices_by_service_and_state(patient, rig, emulators):
    await patient.start()
    _, refused = await rig.devices("fcm", 2)
    await rig.devices("fcm", 1, tag="0x00")
    refused.fail(403, "SENDER_ID_MISMATCH", times=ALWAYS)
    await rig.wake()
    await rig.devices("apns", 3)
    findings = await patient.examine(Question(TAG))
    assert {finding.check: (finding.status, finding.data) for finding in findings} == {
        "channel": (Status.OK, {"tag": TAG, "devices": 5}),
        "apns": (Status.OK, {"new": 3}),
        "fcm": (Status.WARN, {"accepting": 1, "suspended": 1}),
    }
    named(await patient.examine(Question("0x01")), "channel", "has 0 devices", "--gated")
    stranger = parse_subscription(emulators.device("fcm").subscription)
    named(await patient.examine(Question(TAG, stranger)), "channel", "not registered under", "off and on")


async def test_a_test_push_shows_the_services_own_answer(patient, emulators):
    device = emulators.device("apns")
    device.uninstall()
    findings = await patient.examine(Question(subscription=parse_subscription(device.subscription)))
    assert named(findings, "push", "unregistered", "off and on").data["answer"] == "410 Unregistered"


@pytest.mark.parametrize(
    ("kind", "answer"), [("apns", "200 [0-9A-Fa-f-]{36}"), ("fcm", "200 .*/messages/.*"), ("webpush", "201")]
)
async def test_an_accepted_test_push_shows_the_answer_too(patient, emulators, kind, answer):
    subscription = parse_subscription(emulators.device(kind).subscription)
    [finding] = [f for f in await patient.examine(Question(subscription=subscription)) if f.check == "push"]
    assert finding.status is Status.OK
    assert re.fullmatch(answer, finding.data["answer"])
    assert finding.text.endswith(f"The answer: {finding.data['answer']}")


async def test_a_test_push_keeps_to_the_allowed_hosts(patient, emulators):
    device = emulators.device("webpush")
    question = Question(subscription=parse_subscription(device.subscription))
    named(await patient.examine(question, WEBPUSH_HOSTS=""), "push", "host_not_allowed", "WEBPUSH_HOSTS")
    assert not device.requests


async def test_under_default_settings_nothing_is_dialled_or_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dialled = []

    async def refuse(*arguments, **_):
        dialled.append(arguments)
        raise OSError

    for name in ("getaddrinfo", "sock_connect", "create_connection"):
        monkeypatch.setattr(asyncio.get_running_loop(), name, refuse)
    keys = {"RELAY_PRIVATE_KEY": PrivateKey().to_hex(), "VAPID_PRIVATE_KEY": VapidKey.generate().private_text}
    findings = await examine(Question(), keys | {"ADMIN_PORT": "0", "STREAMR_LISTEN": "127.0.0.1:0"})
    assert (failures(findings), dialled, list(tmp_path.iterdir())) == (["relay"], [], [])


async def test_the_command_in_an_empty_folder_makes_no_keys(tmp_path):
    done = await Folder(tmp_path).cli("doctor")
    assert done.returncode == 1
    assert "FAIL  keys" in done.stdout
    assert "Fix: " in done.stdout
    assert list(tmp_path.iterdir()) == []


async def test_the_command_with_the_relay_running_frozen_and_stopped(folder, emulators):
    await folder.start()
    device, tag = emulators.device("webpush"), channel_tag(CHANNEL, gated=True)
    await folder.register(device, tag=tag)
    assert (await folder.json("doctor"))["ok"]
    assert await folder.json("health", ADMIN_PORT="0") == {"ready": True}

    folder.process.send_signal(signal.SIGSTOP)
    try:
        frozen, health = await asyncio.gather(folder.cli("doctor"), folder.cli("health"))
    finally:
        folder.process.send_signal(signal.SIGCONT)
    assert (frozen.returncode, health.returncode) == (1, 1)
    assert "is frozen" in frozen.stdout

    await folder.stop()
    # As Windows PowerShell saves it.
    (folder.path / "phone.json").write_text(json.dumps(device.subscription, indent=2), encoding="utf-16")
    answer = await folder.json("doctor", "--channel", f" {CHANNEL} ", "--gated", "--push", "phone.json")
    assert "The subscription is one of them" in repr(answer)
    assert [push.payload["tag"] for push in device.pushes] == [tag]
    assert device.subscription["endpoint"] not in repr(answer)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--channel", "general"], "--channel: expected"), (["--push", "a"], "No such file")],
)
async def test_a_bad_argument_is_one_line(tmp_path, arguments, cause):
    done = await Folder(tmp_path).cli("doctor", *arguments)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert cause in done.stderr
