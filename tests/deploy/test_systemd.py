"""The unit, the command that borrows its settings, and what the relay tells systemd."""

import asyncio
import os
import re
import secrets
import socket
import subprocess

import pytest
from coincurve import PrivateKey

from pombo_push.cli.systemd import Notifier
from pombo_push.protocol.ethereum import address_of
from pombo_push.settings import NAMES
from tests.support import ROOT, eventually
from tests.support.relays import COMMAND

UNIT = ROOT / "systemd/pombo-push.service"


def analyze(*arguments):
    return subprocess.run(["systemd-analyze", *map(str, arguments)], capture_output=True, text=True)


def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    copy = tmp_path / UNIT.name
    copy.write_text(UNIT.read_text().replace("/opt/pombo-push/bin/pombo-push", COMMAND))
    done = analyze("verify", copy)
    assert done.returncode == 0, done.stderr
    assert UNIT.name not in done.stdout + done.stderr


def test_the_sandbox_is_rated_2_or_lower():
    done = analyze("security", "--offline=true", UNIT)
    assert float(re.search(r"exposure level for \S+ ([0-9.]+)", done.stdout)[1]) <= 2.0


def test_every_credential_is_one_that_the_relay_reads():
    assert set(re.findall(r"^LoadCredential=(\w+)", UNIT.read_text(), re.MULTILINE)) - set(NAMES) == {"env"}


def test_a_command_gets_the_services_user_credentials_and_drop_ins(tmp_path):
    stand_ins = {
        "id": "echo 0",
        "systemctl": f"cat {UNIT}; printf '[Service]\\nEnvironment=A=b c\\nProtectHome=no\\n'",
        "systemd-run": 'printf "%s\\n" "$@"; exit 3',
    }
    for name, script in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    command = [ROOT / "systemd/pombo-push", "import", "my $HOME.db"]
    done = subprocess.run(command, env={"PATH": f"{tmp_path}:{os.defpath}"}, capture_output=True, text=True)
    words = [line.removeprefix("--property=") for line in done.stdout.splitlines()]
    assert done.returncode == 3
    assert words[-6:-4] == ["Environment=A=b c", "ProtectHome=no"]
    assert words[-4:] == ["--", "/opt/pombo-push/bin/pombo-push", "import", "my $$HOME.db"]
    assert {"User=pombo-push", "LoadCredential=env:/etc/credstore/pombo-push.env"} <= set(words)
    assert not any(word.startswith(("Type", "Restart", "Watchdog", "Description")) for word in words)


class Manager:
    """systemd's end of the notify socket, in the abstract namespace."""

    def __init__(self):
        self.address = f"@pombo-test-{secrets.token_hex(8)}"
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind("\0" + self.address[1:])
        self.lines = []
        asyncio.get_running_loop().add_reader(self.socket, self._read)

    def _read(self):
        self.lines += self.socket.recv(4096).decode().split("\n")

    async def next_reports(self):
        """The lines of a few whole reports from now on."""
        for _ in range(2):
            self.lines.clear()
            await eventually(lambda: sum(line.startswith("STATUS=") for line in self.lines) >= 12)
        return self.lines


@pytest.fixture
async def manager():
    made = Manager()
    with made.socket:
        yield made
        asyncio.get_running_loop().remove_reader(made.socket)


async def test_the_real_command_reads_credentials_and_reports_from_start_to_stop(folder, manager, tmp_path):
    key, credentials = PrivateKey(), tmp_path / "credentials"
    credentials.mkdir()
    (credentials / "env").write_text(
        f"RELAY_PRIVATE_KEY=0x{key.to_hex()}\nFCM_SERVICE_ACCOUNT=./absent.json\n"
    )
    (credentials / "FCM_SERVICE_ACCOUNT").write_text(folder.settings.pop("FCM_SERVICE_ACCOUNT"))
    folder.settings |= {
        "NOTIFY_SOCKET": manager.address,
        "WATCHDOG_USEC": "400000",
        "CREDENTIALS_DIRECTORY": str(credentials),
    }
    await folder.start(wait=False)
    await eventually(lambda: "WATCHDOG=1" in manager.lines, 60)
    assert manager.lines[0] == "READY=1"
    await eventually(lambda: "STATUS=ready; peers 0, wakes 0, pushes 0" in manager.lines)
    _, status = await folder.http("/admin/status")
    assert (status["relayAddress"], status["services"][0]["state"]) == (address_of(key.public_key), "idle")
    assert await folder.stop() == 0
    await eventually(lambda: "STOPPING=1" in manager.lines)


@pytest.mark.parametrize(("loop", "step"), [("dispatcher", "_tick"), ("writer", "flush")])
async def test_a_stuck_loop_stops_the_feeding(rig, manager, monkeypatch, loop, step):
    relay = await rig.start()
    stuck, freed = asyncio.Event(), asyncio.Event()
    part = getattr(relay.view, loop)
    original = getattr(part, step)

    async def hang():
        stuck.set()
        await freed.wait()
        return await original()

    with Notifier(manager.address, 0.02) as notifier:
        relay.start_task(notifier.supervise(relay.view))
        assert "WATCHDOG=1" in await manager.next_reports()
        monkeypatch.setattr(part, step, hang)
        await eventually(stuck.is_set)
        part.last_round -= 60
        assert "WATCHDOG=1" not in await manager.next_reports()
        freed.set()
        await eventually(lambda: "WATCHDOG=1" in manager.lines)
        await rig.stop(relay)


async def test_an_outage_of_redis_is_reported_and_the_feeding_goes_on(rig, manager, redis_server):
    relay = await rig.start()
    with Notifier(manager.address, 0.02) as notifier:
        relay.start_task(notifier.supervise(relay.view))
        redis_server.kill()
        await eventually(relay.view.why_not_ready)
        # Only loops that still go round can mend this.
        relay.view.writer.last_round = relay.view.dispatcher.last_round = -1e9
        await eventually(relay.view.making_progress)
        lines = await manager.next_reports()
        assert "WATCHDOG=1" in lines
        assert any(line.startswith("STATUS=not ready: Redis does not answer") for line in lines)
        redis_server.start()
        await rig.stop(relay)
