import json
import subprocess

import pytest
from coincurve import PrivateKey
from typer.testing import CliRunner

from pombo_push.chain import wallet
from pombo_push.cli.stream import app
from pombo_push.errors import ConfigError, Unavailable
from pombo_push.protocol.ethereum import address_of, checksummed
from tests.support import ROOT
from tests.support.anvil import EDIT, PUBLISH, SUBSCRIBE, Anvil, metadata_with

RELAY_KEY = PrivateKey()
RELAY = address_of(RELAY_KEY.public_key)
PK = "0x" + RELAY_KEY.public_key.format().hex()
KEY_FILE = ("--owner-key-file", "owner.key")


@pytest.fixture(scope="module")
def anvil():
    with Anvil() as anvil:
        yield anvil


@pytest.fixture(autouse=True)
def relay_folder(anvil, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("POLYGON_RPC_URLS", anvil.url)
    monkeypatch.setenv("RELAY_PRIVATE_KEY", "0x" + RELAY_KEY.to_hex())
    monkeypatch.delenv("PUSH_STREAM_ID", raising=False)
    monkeypatch.setattr(wallet, "POLL_SECONDS", 0.02)


class Owner:
    def __init__(self, anvil, key, folder):
        self.key = key
        self.address = address_of(key.public_key)
        self.stream_id = f"{self.address}/push"
        self._anvil = anvil
        (folder / "owner.key").write_text(f"0x{key.to_hex()}\n")

    @property
    def transactions(self):
        return int(self._anvil.rpc("eth_getTransactionCount", self.address, "pending"), 16)


@pytest.fixture
def owner(anvil, tmp_path):
    return Owner(anvil, anvil.account(), tmp_path)


def stream(*arguments, typed=None):
    return CliRunner().invoke(app, arguments, input=typed, catch_exceptions=False)


def seen_by_the_sdk(anvil, stream_id, *users):
    script = ROOT / "tests" / "js" / "read-stream.js"
    return json.loads(subprocess.check_output(["node", script, anvil.url, stream_id, *users], timeout=120))


def test_the_official_sdk_reads_the_stream_that_we_create(anvil, owner):
    result = stream("create", typed=f"{owner.key.to_hex()}\ny\n")

    assert result.exit_code == 0
    assert result.stderr.index("Cost: about 0.0") < result.stderr.index("Send?")
    assert f"PUSH_STREAM_ID={owner.stream_id}" in result.stdout
    assert owner.key.to_hex() not in result.output
    assert owner.transactions == 1
    assert seen_by_the_sdk(anvil, owner.stream_id, RELAY, owner.address) == {
        "partitions": 1,
        "pk": PK,
        "permissions": {
            "public": ["publish"],
            RELAY: ["subscribe"],
            owner.address: ["delete", "edit", "grant", "publish"],
        },
    }


def test_the_relay_may_own_its_stream(anvil, tmp_path):
    anvil.rpc("anvil_setBalance", RELAY, hex(10**18))
    Owner(anvil, RELAY_KEY, tmp_path)
    stream("create", *KEY_FILE, "--yes")
    assert "fits this relay" in stream("show").stdout
    assert "needs no change" in stream("create", *KEY_FILE).stdout


@pytest.mark.parametrize("answer", ["n\n", "\n", ""])
def test_nothing_is_sent_without_a_yes(owner, answer):
    assert stream("create", *KEY_FILE, typed=answer).exit_code == 1
    assert owner.transactions == 0


def test_create_finishes_a_half_made_stream_and_then_has_nothing_to_do(anvil, owner, monkeypatch):
    monkeypatch.setenv("PUSH_STREAM_ID", checksummed(owner.address) + "/push")
    anvil.create_stream(owner.key, "/push", '{"partitions": 4}')
    anvil.grant(owner.key, owner.stream_id, SUBSCRIBE)
    assert stream("show").exit_code == 1

    assert len(json.loads(stream("create", *KEY_FILE, "-y", "--json").stdout)["transactions"]) == 2
    assert stream("show").exit_code == 0
    again = json.loads(stream("create", *KEY_FILE, "-y", "--json").stdout)
    assert again == {"stream_id": owner.stream_id, "transactions": [], "served": True}


def test_a_create_that_was_interrupted_before_its_block_is_not_paid_twice(anvil, owner, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    anvil.rpc("evm_setAutomine", False)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(wallet.Wallet, "wait_until_mined", interrupt)
            assert stream("create", *KEY_FILE, "-y").exit_code != 0
        with monkeypatch.context() as patch:
            patch.setattr(wallet, "PATIENCE_SECONDS", 0.1)
            with pytest.raises(Unavailable, match="An earlier transaction"):
                stream("create", *KEY_FILE, "-y")
    finally:
        anvil.rpc("evm_setAutomine", True)
        anvil.rpc("evm_mine")
    assert "needs no change" in stream("create", *KEY_FILE, "-y").stdout
    assert owner.transactions == 1


def test_set_key_moves_the_stream_to_this_relay_and_keeps_its_other_metadata(anvil, owner):
    old_key = PrivateKey().public_key
    old_relay = address_of(old_key)
    description = {"name": "Pomba", "pk": "0x" + old_key.format().hex()}
    anvil.create_stream(owner.key, "/push", json.dumps({"x": [1], "description": json.dumps(description)}))
    anvil.grant(owner.key, owner.stream_id, PUBLISH)
    anvil.grant(owner.key, owner.stream_id, SUBSCRIBE, old_relay)
    assert f"another relay, {old_relay}" in stream("show", owner.stream_id).stdout
    with pytest.raises(ConfigError, match="stream set-key"):
        stream("create", *KEY_FILE, "-y")

    assert f"Replace the key of {old_relay}" in stream("set-key", *KEY_FILE, "-y").stderr

    seen = seen_by_the_sdk(anvil, owner.stream_id, RELAY, old_relay)
    assert seen["permissions"] == {"public": ["publish"], RELAY: ["subscribe"], old_relay: []}
    assert (seen["pk"], seen["x"], seen["name"]) == (PK, [1], "Pomba")
    shown = json.loads(stream("show", owner.stream_id, "--json").stdout)
    assert (shown["key"], shown["key_matches"], shown["problems"]) == (PK, True, [])
    assert "needs no change" in stream("set-key", *KEY_FILE).stdout


def test_a_key_without_the_rights_is_told_which_it_lacks(anvil, owner):
    real_owner = anvil.account()
    stream_id = anvil.create_stream(real_owner, "/push", metadata_with(PrivateKey().public_key))
    anvil.grant(real_owner, stream_id, EDIT, owner.address)
    with pytest.raises(ConfigError, match="lacks the grant permission"):
        stream("set-key", stream_id, *KEY_FILE, "-y")
    assert owner.transactions == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["create", "0x" + "ab" * 20 + "/push"], "can create only streams under"),
        (["create", "pombo.eth/push"], "can create only streams under"),
        (["create", "/no spaces"], "a stream id is"),
        (["create", "--max-cost", "0.001"], "raise --max-cost"),
        (["set-key"], "is not on Polygon"),
    ],
)
def test_what_cannot_be_done_is_explained_before_anything_is_sent(owner, arguments, cause):
    with pytest.raises(ConfigError, match=cause):
        stream(*arguments, *KEY_FILE, "-y")
    assert owner.transactions == 0


def test_an_empty_account_is_told_the_amount(anvil, tmp_path):
    Owner(anvil, anvil.account(pol=0), tmp_path)
    with pytest.raises(ConfigError, match=r"holds 0.0000 POL, and this may cost 0.0\d+ POL"):
        stream("create", *KEY_FILE, "-y")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_key_file_may_come_from_windows(owner, tmp_path, encoding):
    (tmp_path / "owner.key").write_bytes(f" {owner.key.to_hex().upper()} \r\n\r\n".encode(encoding))
    assert stream("create", *KEY_FILE, "-y").exit_code == 0


def test_a_key_in_the_wrong_place_is_not_shown(owner, tmp_path):
    secret = owner.key.to_hex()
    (tmp_path / "cut.key").write_text(secret[:-1])
    for arguments in (["--owner-key-file", secret], ["--owner-key-file", "cut.key"], [secret, *KEY_FILE]):
        with pytest.raises(ConfigError) as error:
            stream("create", *arguments)
        assert secret[:16] not in str(error.value)


def test_no_key_is_made_up_in_a_folder_that_has_none(owner, monkeypatch, tmp_path):
    monkeypatch.delenv("RELAY_PRIVATE_KEY")
    with pytest.raises(ConfigError, match="RELAY_PRIVATE_KEY"):
        stream("create", *KEY_FILE, "-y")
    assert not (tmp_path / "data").exists()
