"""The public network's check of the stream on chain. The peer itself stays on loopback."""

from dataclasses import replace

import pytest
from coincurve import PrivateKey

from pombo_push import app
from pombo_push.identity import Network, load_identity
from tests.support import eventually, free_port
from tests.support.anvil import Anvil


@pytest.fixture
def as_public(monkeypatch):
    def use(stream_id):
        def load(settings):
            return replace(load_identity(settings), network=Network.PUBLIC, stream_id=stream_id)

        monkeypatch.setattr(app, "load_identity", load)

    return use


async def test_another_relays_key_on_the_stream_is_reported_loudly(rig, as_public, caplog):
    with Anvil() as anvil:
        as_public(anvil.create_push_stream(PrivateKey().public_key))
        await rig.start(POLYGON_RPC_URLS=anvil.url)
        [line] = await eventually(lambda: [line for line in caplog.records if line.levelname == "ERROR"])
    assert "key of another relay" in line.message
    assert (await rig.http("/readyz"))[1]["problems"] == [line.message]


async def test_an_unreachable_chain_never_stops_delivery(rig, as_public, caplog):
    as_public("0x" + "ab" * 20 + "/push")
    await rig.start(POLYGON_RPC_URLS=f"http://127.0.0.1:{free_port()}/secret-key")
    await eventually(lambda: "delivery goes on" in caplog.text)
    [device] = await rig.devices("webpush", 1)
    await rig.wake()
    assert (len(device.pushes), "secret-key" in caplog.text) == (1, False)
