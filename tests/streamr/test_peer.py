"""Our peers among themselves."""

import asyncio
import os
import sys
from dataclasses import replace

import pytest
from coincurve import PrivateKey

from pombo_push.errors import ConfigError, Unavailable
from pombo_push.streamr import schema
from pombo_push.streamr.config import Address, EntryPoint, PeerConfig
from pombo_push.streamr.peer import Peer, Probe, probe
from tests.support import eventually, free_port
from tests.support.streamr import PART, PATIENT, STREAM, Network, message_frame, publish, signed


async def test_an_entry_point_is_ready_at_once_and_has_the_message_when_publish_returns(network):
    relay = await network.subscriber(wait=False)
    assert relay.status().ready
    await publish(relay.entry_point, b"1", b"1", b"2")
    assert relay.received == [b"1", b"1", b"2"]


async def test_many_publishers_at_once_leave_nothing_behind(network):
    relay = await network.subscriber()
    await asyncio.gather(*(publish(relay.entry_point, b"%d" % number) for number in range(60)))
    assert sorted(relay.values()) == list(range(60))
    await eventually(lambda: relay.status().connections == 0)
    stranger = await network.stranger(relay.entry_point)
    listing = await stranger.call(schema.LAYER_0, schema.FETCH_FOR_ME, key=PART.key)
    assert [entry.creator for entry in listing.entries] == [relay.node_id]


async def test_a_publisher_is_nobodys_neighbour_or_contact(network):
    relay = await network.subscriber()
    publisher = await network.publisher(relay.entry_point)
    await publisher.wait_for_neighbour(30)
    stranger = await network.stranger(relay.entry_point)
    assert not (await stranger.call(schema.LAYER_0, schema.CLOSEST, target=publisher.node_id)).peers
    assert relay.status().neighbours == 0


async def test_a_publisher_loads_no_webrtc_when_a_websocket_will_do(network):
    relay = await network.subscriber()
    portless = await network.subscriber(relay.entry_point, port=None)
    script = (
        "import asyncio, sys; from tests.support.streamr import EntryPoint, publish;"
        f"asyncio.run(publish(EntryPoint.parse('{relay.entry_point}'), b'1'));"
        "sys.exit('aiortc' in sys.modules)"
    )
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", script)
    assert await process.wait() == 0
    await eventually(lambda: portless.received == [b"1"])


async def test_every_relay_gets_every_message_once(network):
    first = await network.subscriber()
    others = [
        await network.subscriber(first.entry_point, port=port) for port in (True, True, None, None, True)
    ]
    relays = [first, *others]
    await eventually(lambda: all(relay.status().neighbours == len(others) for relay in relays), 60)
    doors = [relay.entry_point for relay in relays if relay.entry_point]
    for number in range(20):
        await publish(doors[number % len(doors)], b"%d" % number)
    await eventually(lambda: all(sorted(relay.values()) == list(range(20)) for relay in relays))


async def test_two_relays_mend_their_link_without_waiting_for_a_refresh(network):
    entry = await network.subscriber(stream_id="another")
    timers = replace(PATIENT, refresh=600, neighbour_update=600)
    first, second = [await network.subscriber(entry.entry_point, timers=timers) for _ in range(2)]
    await eventually(lambda: first.status().neighbours and second.status().neighbours)
    broken = first._node.links.get(second.node_id)
    broken.abandon()
    await eventually(lambda: first._delivery.neighbours.get(second.node_id) not in (None, broken))
    await first.publish(b"1", PrivateKey(), 30)
    assert second.received == [b"1"]


async def test_a_relay_that_is_still_joining_misses_nothing(network):
    first = await network.subscriber()
    await publish(first.entry_point, b"1")
    second = await network.subscriber(first.entry_point)
    await eventually(lambda: second.received == [b"1"])


async def test_a_publisher_finds_a_relay_through_an_entry_point_in_another_stream(network):
    entry = await network.subscriber(stream_id="another")
    relay = await network.subscriber(entry.entry_point)
    await publish(entry.entry_point, b"1")
    assert (relay.received, entry.received) == ([b"1"], [])


async def test_an_entry_point_that_restarts_is_joinable_at_once_and_the_others_come_back(network):
    same = {"port": free_port(), "node_id": os.urandom(20)}
    async with Network() as earlier:
        entry_point = (await earlier.subscriber(**same)).entry_point
        joiner = await network.subscriber(entry_point, port=None)
        publisher = await network.publisher(entry_point)
        await publisher.publish(b"1", PrivateKey(), 30)
    await eventually(lambda: not joiner.status().ready)
    restarted = await network.subscriber(**same, wait=False)
    await publish(entry_point, b"2")
    await joiner.until_ready()
    await eventually(lambda: publisher.status().entry_points_connected)
    await publisher.publish(b"3", PrivateKey(), 30)
    await eventually(lambda: {2, 3} <= set(restarted.values()) and sorted(joiner.values()) == [1, 2, 3])


async def test_a_dead_entry_point_is_passed_over(network):
    dead = EntryPoint(os.urandom(20), Address("127.0.0.1", free_port(), tls=False))
    entry = await network.subscriber()
    relay = await network.subscriber(dead, entry.entry_point)
    publisher = await network.publisher(dead, entry.entry_point)
    await publisher.publish(b"1", PrivateKey(), 30)
    await eventually(lambda: relay.received == [b"1"])
    assert relay.status().entry_points_connected == 1


async def test_relays_that_name_each_other_as_entry_points_keep_one_link(network):
    entries = [EntryPoint(os.urandom(20), Address("127.0.0.1", free_port(), tls=False)) for _ in range(3)]
    relays = [
        await network.subscriber(*entries, node_id=entry.node_id, port=entry.address.port, wait=False)
        for entry in entries
    ]
    await eventually(
        lambda: all((s := r.status()).ready and s.connections == s.neighbours == 2 for r in relays)
    )
    await publish(entries[0], b"1")
    await eventually(lambda: all(relay.received == [b"1"] for relay in relays))


async def test_a_quiet_link_is_kept_and_a_silent_one_replaced(network):
    entry = await network.subscriber()
    cable = await network.cable(entry.entry_point)
    relay = await network.subscriber(
        cable.entry_point, node_id=os.urandom(20), port=None, timers=replace(PATIENT, keep_alive=0.3)
    )
    await asyncio.sleep(2.5)
    assert cable.connections == 1
    cable.cut()
    await eventually(lambda: cable.connections > 1 and relay.status().ready and relay.status().neighbours, 30)
    await publish(entry.entry_point, b"1")
    await eventually(lambda: relay.received == [b"1"])


async def test_an_open_socket_is_not_enough_to_be_ready(network):
    """Here the entry point acknowledges the relay's record and loses it."""
    entry = await network.subscriber()
    entry._node.dht._keep = lambda record: False
    relay = await network.subscriber(entry.entry_point, wait=False)
    await eventually(lambda: relay.status().reason == "the network does not list this node in the stream")
    assert relay.status().entry_points_connected == 1
    del entry._node.dht._keep
    await relay.until_ready()


async def test_a_relay_that_leaves_takes_back_its_record(network):
    entry = await network.subscriber(stream_id="another")
    async with Network() as briefly:
        await briefly.subscriber(entry.entry_point)
    stranger = await network.stranger(entry.entry_point)
    listing = await stranger.call(schema.LAYER_0, schema.FETCH_FOR_ME, key=PART.key)
    assert [entry.deleted for entry in listing.entries] == [True]


async def test_a_failure_to_publish_names_its_cause(network):
    entry = (await network.subscriber(stream_id="another")).entry_point
    cases = {
        entry: "no node that subscribes to the stream was found",
        replace(entry, node_id=bytes(20)): "it has another node id",
        replace(entry, address=replace(entry.address, port=free_port())): "it cannot be connected to",
    }
    for entry_point, cause in cases.items():
        publisher = await network.publisher(entry_point)
        await eventually(lambda: cause in publisher.status().reason)  # noqa: B023
        with pytest.raises(Unavailable, match=cause):
            await publisher.publish(b"1", PrivateKey(), timeout=0.05)


async def test_a_taken_port_is_a_config_error(network):
    port = (await network.subscriber()).entry_point.address.port
    with pytest.raises(ConfigError, match=rf"STREAMR_LISTEN.*{port}.*in use"):
        await network.subscriber(port=port)


async def test_a_callback_that_fails_costs_one_message_and_its_text_is_not_logged(caplog):
    received = []
    async with Network() as network:
        config = PeerConfig(STREAM, listen=("127.0.0.1", 0))
        relay = await network.enter_async_context(Peer(config, lambda content: received.append(int(content))))
        stranger = await network.stranger(relay.entry_point)
        for content in (b"secret", b"2"):
            await stranger.send(message_frame(signed(content)))
        await stranger.sync()
    assert received == [2]
    assert "ValueError" in caplog.text
    assert "secret" not in caplog.text


@pytest.mark.parametrize("leads_to", ["us", "nobody", "another node"])
async def test_a_peer_learns_whether_its_url_leads_to_it(network, leads_to):
    entry, other, listen = await network.subscriber(), await network.subscriber(), free_port()
    port = {"us": listen, "nobody": free_port(), "another node": other.entry_point.address.port}[leads_to]
    relay = await network.subscriber(entry.entry_point, port=listen, public_url=f"ws://127.0.0.1:{port}")
    for _ in range(6):
        await relay._role._test_door()
    assert relay.status().unreachable is (leads_to != "us")


async def test_an_entry_point_that_does_not_answer_says_nothing_about_our_url(network):
    relay = await network.subscriber()
    nowhere = Address("127.0.0.1", free_port(), tls=False)
    for _ in range(3):
        await relay._node.connector.door.test(nowhere, nowhere)
    assert not relay.status().unreachable


async def test_a_probe_says_how_far_a_newcomer_gets(network):
    entry = await network.subscriber(stream_id="another")
    relay = await network.subscriber(entry.entry_point, port=None)
    walled = await network.subscriber(entry.entry_point, public_url=f"ws://127.0.0.1:{free_port()}")
    config = PeerConfig(STREAM, (entry.entry_point,), timers=PATIENT)
    assert await probe(config, relay.node_id) == Probe(True, True, True, "webrtc")
    assert (
        await probe(config, walled.node_id)
    ).problem == "the node is listed, but it cannot be connected to"
    assert await probe(config, bytes(20)) == Probe(
        True, problem="the network does not list the node in the stream"
    )
    nowhere = replace(config, entry_points=(walled.entry_point,))
    assert await probe(nowhere, relay.node_id) == Probe(
        problem="no entry point can be joined: it cannot be connected to"
    )
