"""`pombo-client`, and its demo."""

import io
import json
import signal
import subprocess
import sys

import httpx
import pytest

from pombo_client import Channel
from pombo_client.cli import main
from tests.client.examples import clean_environment
from tests.support import eventually, free_port

GARDEN = "example.eth/garden-1"
VAULT = Channel("example.eth/vault-1", gated=True)
NOWHERE = f"--push-stream example.eth/push --entry-point {'ab' * 20}@ws://127.0.0.1:{free_port()}"


@pytest.fixture
def run(monkeypatch, capsys):
    """The command's exit code, output and error output."""
    monkeypatch.setattr("os.environ", clean_environment())

    def run(line, stdin=""):
        monkeypatch.setattr(sys, "argv", ["pombo-client", *line.split()])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


def test_tag_prints_only_the_tag(run):
    assert run("tag example.eth/Sala-Geral-1") == (0, "0x47\n", "")
    assert run("tag example.eth/Sala-Geral-1 --gated --json") == (0, '{"tag": "0x3b"}\n', "")


def test_register_wake_and_unregister(run, pombo, tmp_path):
    browser, file = pombo.device(), tmp_path / "subscription.json"
    file.write_text(json.dumps(browser.subscription))
    network = f"--gated --json --entry-point {pombo.entry_point} --push-stream {pombo.push_stream}"
    sealed = f"{VAULT.stream_id} {network} --relay-key {pombo.relay_key}"

    _, output, _ = run(f"register {sealed}", f"'{file.read_text()}'\n")
    assert json.loads(output) == {"sent": "registration", "tags": [VAULT.tag]}
    _, output, _ = run(f"wake {VAULT.stream_id} --keys {network}")
    assert json.loads(output)["pow"].startswith("0x0000")
    assert browser.next_push().payload["channelType"] == "keys"

    assert run(f"unregister {sealed} --subscription {file}")[0] == 0
    pombo.run(eventually(lambda: pombo.counts().messages["unregistration"]))
    pombo.wake(VAULT)
    browser.assert_no_push()


def test_check_prints_a_strangers_text_as_text(run, pombo, monkeypatch):
    monkeypatch.setattr("pombo_push.net.web.Egress.from_environment", lambda: pombo.egress)
    pombo.storage.store(GARDEN, "\x1b[2J\x9b", 5)
    check = f"check {GARDEN} --storage-url {pombo.storage.url}"
    assert '"content": "\\u001b[2J\\u009b"' in run(check)[1]
    assert run(f"{check} --since 5") == (0, "no news\n", "")
    pombo.storage.fail(500)
    assert run(check)[0] == 1


@pytest.mark.parametrize(
    ("line", "stdin", "named"),
    [
        ("tag general", "", "stream id"),
        (f"wake {GARDEN}", "", "push stream"),
        (f"wake {GARDEN} --push-stream a.eth/push --entry-point 127.0.0.1:1", "", "entry point"),
        (f"wake {GARDEN} --push-stream a.eth/push --entry-point=", "", "entry point"),
        (f"wake {GARDEN} {NOWHERE} --timeout 0.3", "", "entry point"),
        (f"register {GARDEN} {NOWHERE} --relay-key 0x12", "", "relay key"),
        (f"register {GARDEN} {NOWHERE}", '{"fcmToken": "a"}', "relay key"),
        (f"register {GARDEN} {NOWHERE}", '{"endpoint": "https://a.example/"}', "subscription: keys"),
        (f"register {GARDEN} {NOWHERE} --subscription /", "", "subscription"),
        (f"relay {NOWHERE} --relay-address 0x{'11' * 20} --rpc-url http://127.0.0.1:1", "", "Polygon"),
        (f"check {GARDEN} --gated", "", "account key"),
        (f"check {GARDEN} --account-key 12", "", "account key"),
    ],
    ids=lambda value: value.partition(" ")[0],
)
def test_bad_input_is_one_line_that_names_it(run, line, stdin, named):
    code, output, error = run(line, stdin)
    assert (code, output, error.count("\n")) == (1, "", 1)
    assert named in error


def test_the_demo_wakes_four_devices_and_the_stranger_stays_silent(run):
    facts = json.loads(run("demo --json")[1])
    message = [{"text": "The tomatoes are ripe"}]
    assert facts["shown"] == {"Browser": message, "Android": message, "iPhone": message, "Stranger": []}
    assert {push["tag"] for push in facts["pushes"].values()} == {facts["wake"]["tag"]}
    assert facts["registrations"]["envelope"]["type"] == "sealed"
    code, output, error = run("demo")
    assert (code, error) == (0, "")
    assert "stays silent" in output


def test_the_served_demo_makes_devices_and_reports_their_pushes(tmp_path):
    command = ["pombo-client", "demo", "--serve", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=tmp_path, env=clean_environment()) as server:
        try:
            facts = json.loads(server.stdout.readline())
            with httpx.Client(base_url=facts["url"], trust_env=False, timeout=60) as http:
                use_the_routes(http, facts)
            server.send_signal(signal.SIGTERM)
            assert server.wait(60) == 0
        finally:
            server.kill()
    assert not list(tmp_path.iterdir())


def use_the_routes(http, facts):
    device = f"/devices/{http.post('/devices', json={'kind': 'wns'}).json()['id']}"
    tag = http.post(f"{device}/register", json={"channel": GARDEN}).json()["tag"]
    assert "no new wake" in http.get(f"{device}/next?timeout=0").json()["error"]
    http.post(f"{device}/fail", json={"status": 503})
    http.post("/wake", json={"channel": GARDEN})
    push = http.get(f"{device}/next").json()
    assert push["tag"] == tag
    assert http.get(f"{device}/pushes").json() == {"pushes": [push]}
    stats = http.get(
        f"{facts['adminUrl']}/admin/stats", headers={"authorization": f"Bearer {facts['adminToken']}"}
    )
    assert stats.json()["registrations"] == 1

    for reply, status in (
        (http.post("/devices", content="[" * 5000), 400),
        (http.post("/devices", json={"kind": "pager"}), 400),
        (http.post("/wake", json={"channel": 1}), 400),
        (http.get(f"{device}/next?timeout=soon"), 400),
        (http.get("/devices/99/pushes"), 404),
        (http.post("/wake", content=bytes(100_000)), 413),
        (http.get("/", headers={"origin": "https://page.example"}), 403),
        (http.get("/", headers={"host": "page.example"}), 403),
    ):
        assert (reply.status_code, list(reply.json())) == (status, ["error"])
