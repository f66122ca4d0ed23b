"""The example settings, Redis's configuration and the container files stay true."""

import json
import re
import shlex

import yaml

from pombo_push.cli import app
from pombo_push.cli.doctor.checkup import examine
from pombo_push.cli.doctor.questions import Question
from pombo_push.envfile import read_env_file
from pombo_push.settings import NAMES, Settings, settings_from
from tests.support import ROOT, eventually
from tests.support.redis_servers import RedisServer

EXAMPLE = ROOT / "config/env.example"
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def test_the_example_has_every_setting_once_with_its_default(tmp_path):
    assert read_env_file(EXAMPLE, NAMES) == {}
    names = re.findall(r"^#(\w+)=", EXAMPLE.read_text(), re.MULTILINE)
    assert sorted(names) == sorted(name for name in NAMES if name.isupper())
    (tmp_path / ".env").write_text(re.sub(r"^#(?=\w+=)", "", EXAMPLE.read_text(), flags=re.MULTILINE))
    values = read_env_file(tmp_path / ".env", NAMES)
    assert settings_from(values) == Settings()
    plain = {name.upper() for name, value in vars(Settings()).items() if isinstance(value, str | int | float)}
    assert all(values[name] for name in plain)


async def test_redis_so_configured_satisfies_doctor_and_keeps_devices_through_a_kill(rig, tmp_path):
    with RedisServer(tmp_path / "configured", "appendonly no", f"include {ROOT}/config/redis.conf") as server:
        relay = await rig.start(REDIS_URL=server.url)
        [device] = await rig.devices("fcm", 1)
        await rig.stop(relay)
        server.kill()
        server.start()
        relay = await rig.start(REDIS_URL=server.url)
        await rig.wake()
        await eventually(lambda: device.pushes)
        values = {"RELAY_PRIVATE_KEY": rig.key.to_hex(), "DATA_DIR": str(relay.settings.data_dir)}
        findings = await examine(
            Question(), values | {"REDIS_URL": server.url, "STREAMR_LISTEN": "127.0.0.1:0"}
        )
        assert [finding.status for finding in findings if finding.check == "redis"] == ["ok"]
        await rig.stop(relay)


def test_the_image_is_built_from_what_the_context_lets_in():
    allowed = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    copied = [
        name for line in re.findall(r"^COPY ([^-].*)", DOCKERFILE, re.MULTILINE) for name in line.split()[:-1]
    ]
    assert sorted(copied) == sorted(path.split("/")[0] for path in allowed)
    assert all((ROOT / path).exists() for path in allowed)


def test_the_containers_use_real_settings_and_commands():
    image = dict(
        word.split("=") for word in shlex.split(re.search(r"^ENV (.*)", DOCKERFILE, re.MULTILINE)[1])
    )
    relay = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]["relay"]
    for values in (image, relay["environment"]):
        assert values.keys() - {"PATH"} <= set(NAMES)
        settings = settings_from(values)
        assert f"VOLUME {settings.data_dir}\n" in DOCKERFILE
        assert relay["ports"] == [
            f"127.0.0.1:{p}:{p}" for p in (settings.admin_port, settings.streamr_listen[1])
        ]
    commands = {json.loads(words)[-1] for words in re.findall(r"CMD (\[.*\])", DOCKERFILE)}
    assert commands == {"health", "run"} <= {each.callback.__name__ for each in app.registered_commands}
