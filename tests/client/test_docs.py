"""Every example in the client's and the test kit's pages runs."""

import re
from dataclasses import replace

import pytest
from coincurve import PrivateKey

from pombo_client.testing import BlockingKit, NoPush
from tests.client.examples import examples_in
from tests.support import ROOT
from tests.support.anvil import Anvil

CLIENT = examples_in(ROOT / "docs" / "client.md")
TESTING = examples_in(ROOT / "docs" / "testing.md")


def test_the_clients_examples_run_against_a_relay_and_a_chain(tmp_path):
    key = PrivateKey()
    with Anvil() as anvil:
        settings = {
            "RELAY_PRIVATE_KEY": key.to_hex(),
            "PUSH_STREAM_ID": anvil.create_push_stream(key.public_key),
        }
        with BlockingKit(settings) as pombo:
            pombo.storage.store("example.eth/garden-1", "The tomatoes are ripe")
            environment = pombo.environment | {
                "RELAY_ADDRESS": pombo.relay.identity.address,
                "POLYGON_RPC_URLS": anvil.url,
                "STORAGE_URL": pombo.storage.url,
                "SSL_CERT_FILE": str(pombo.emulators.ca_file),
            }
            output = "".join(example.run(tmp_path, environment) for example in CLIENT)
            pombo.settled()
            assert pombo.counts().messages == {"registration": 3, "unregistration": 2, "wake": 4}
    assert output.count("The tomatoes are ripe") == output.count(pombo.relay_key) == 2


def test_the_kits_examples_pass_in_a_project_of_their_own(tmp_path):
    blocks = [example for example in TESTING if example.is_tests]
    # One run for all, since most of a run is the start of pytest.
    joined = replace(blocks[0], code="\n\n".join(example.code for example in blocks))
    assert f"{joined.code.count('def test_')} passed" in joined.run(tmp_path)


@pytest.mark.parametrize("example", [example for example in TESTING if not example.is_tests], ids=str)
def test_the_kits_other_examples_get_a_push(example, tmp_path):
    assert '"type": "wake"' in example.run(tmp_path)


def test_the_failure_that_the_page_shows_is_the_real_one():
    shown = re.search(
        r"^NoPush: no push within 10 s(.*?)\n```", (ROOT / "docs" / "testing.md").read_text(), re.M | re.S
    )
    with BlockingKit() as pombo:
        browser = pombo.device()
        browser.register("example.eth/garden-1")
        pombo.wake("example.eth/chess-1")
        with pytest.raises(NoPush) as failure:
            browser.next_push(0)
    assert str(failure.value) == f"no push within 0 s{shown[1]}"
