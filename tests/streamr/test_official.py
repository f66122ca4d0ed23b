"""Our peer with Streamr's own nodes."""

import asyncio
import os
from dataclasses import replace

import pytest
from coincurve import PrivateKey

from pombo_push.streamr.config import Address, EntryPoint, Timers
from tests.support import eventually, free_port
from tests.support.crowd import Crowd
from tests.support.official import Official, descriptor
from tests.support.streamr import PATIENT, STREAM, id_that, publish


async def test_an_official_publisher_reaches_us_through_an_official_entry_point(network, official):
    entry = await official.entry_point()
    relay = await network.subscriber(entry)
    await official.publish([entry], STREAM, [{"text": "olá"}, [1]], linger=1)
    await eventually(lambda: relay.values() == [{"text": "olá"}, [1]])
    assert relay.drops == []


@pytest.mark.parametrize("role", ["offers_to", "answers_to"])
async def test_an_official_publisher_reaches_us_by_webrtc(network, official, role):
    entry = await official.entry_point()
    relay = await network.subscriber(entry, port=None)
    publisher = await official.client([entry], STREAM, id_that(**{role: relay.node_id}))
    await publisher.publish([{"a": 1}])
    await eventually(lambda: relay.values() == [{"a": 1}])
    assert relay.status().webrtc_connections == 1


async def test_an_official_entry_point_calls_back_to_show_whether_our_url_leads_to_us(network, official):
    entry, listen, front = await official.entry_point(), free_port(), free_port()
    timers = replace(PATIENT, refresh=0.2)
    relay = await network.subscriber(entry, port=listen, public_url=f"ws://127.0.0.1:{front}", timers=timers)
    await eventually(lambda: relay.status().unreachable)
    assert relay.status().ready
    await network.cable(EntryPoint(relay.node_id, Address("127.0.0.1", listen, tls=False)), front)
    await eventually(lambda: not relay.status().unreachable)


async def test_official_nodes_use_us_as_their_entry_point_and_accept_what_we_sign(network, official):
    relay = await network.subscriber()
    subscriber = await official.subscriber([relay.entry_point], STREAM)
    await eventually(subscriber.neighbours, 30)
    await official.publish([relay.entry_point], STREAM, [{"from": "official"}], linger=1)
    await publish(relay.entry_point, b'{"from": "publisher"}')
    await relay.publish(b'{"from": "relay"}', PrivateKey())
    expected = {"official", "publisher", "relay"}
    await eventually(lambda: {value["from"] for value in subscriber.received} == expected)
    assert {value["from"] for value in relay.values()} == expected


@pytest.mark.parametrize("port", [True, None], ids=["websocket", "webrtc"])
async def test_our_publisher_reaches_a_network_with_only_official_nodes(network, official, port):
    entry = await official.entry_point()
    subscriber = await official.subscriber([entry], STREAM, port=port)
    await publish(entry, b'{"a": 1}')
    await eventually(lambda: subscriber.received == [{"a": 1}])


async def test_we_pass_on_what_is_too_large_for_ourselves(network, official):
    relay = await network.subscriber()
    subscriber = await official.subscriber([relay.entry_point], STREAM)
    await eventually(lambda: relay.status().neighbours, 30)
    await eventually(subscriber.neighbours, 30)
    await relay.publish(b'{"a": "%b"}' % (b"x" * 100_000), PrivateKey())
    await eventually(lambda: subscriber.received == [{"a": "x" * 100_000}])
    assert (relay.received, relay.drops) == ([], ["too_large"])


async def test_official_nodes_meet_by_webrtc_through_us_in_a_stream_that_is_not_ours(network, official):
    entry = (await network.subscriber()).entry_point
    other = STREAM.replace("push", "other")
    subscriber = await official.subscriber([entry], other, port=None)
    publisher = await official.client([entry], other)
    await publisher.publish([{"a": 1}])
    await eventually(lambda: subscriber.received == [{"a": 1}])


async def test_we_keep_serve_and_delete_official_nodes_records(network, official):
    relay = await network.subscriber()
    us, key = descriptor(relay.entry_point), os.urandom(20).hex()
    writer = await official.dht_node([relay.entry_point])
    assert us["nodeId"] in await writer.command("store", key=key, text="hello", through=us)
    reader = await official.dht_node([relay.entry_point])
    expected = [{"creator": writer.node_id.hex(), "text": "hello"}]
    assert await reader.command("fetch", key=key) == expected
    assert await reader.command("fetch", key=key, through=us) == expected
    await writer.command("delete", key=key)
    await writer.stop()
    assert await reader.command("fetch", key=key, through=us) == []


async def test_delivery_resumes_after_the_only_entry_point_is_killed_and_restarted(network, official):
    async with Official() as doomed:
        entry = await doomed.entry_point()
        relay = await network.subscriber(entry, port=None, timers=Timers())
        await doomed.kill()
    await eventually(lambda: not relay.status().ready)
    await official.entry_point(like=entry)
    await relay.until_ready()
    await (await official.client([entry], STREAM)).publish([{"a": 1}])
    await eventually(lambda: relay.values() == [{"a": 1}])


@pytest.mark.parametrize("port", [True, None], ids=["websocket", "webrtc"])
async def test_delivery_resumes_after_a_link_goes_silent_without_closing(network, official, port):
    """The official node never learns that the old link is dead."""
    entry = await official.entry_point()
    cable = await network.cable(entry)
    relay = await network.subscriber(cable.entry_point, port=port, timers=replace(PATIENT, keep_alive=0.3))
    cable.cut()
    await eventually(lambda: cable.connections > 1 and relay.status().ready, 60)
    publisher = await official.client([entry], STREAM)

    async def gets_through():
        """With so short a keep-alive, a busy machine can make a healthy link look silent too."""
        await publisher.publish([{"a": 1}])
        return {"a": 1} in relay.values()

    await eventually(gets_through, 60)


async def test_in_a_crowd_every_short_lived_publisher_gets_through(network, official):
    """`python -m bench.streamr network` is the same with 40 nodes and 100 publishers."""
    crowd = await Crowd.gather([official], nodes=10, subscribers=3)
    relay = await network.subscriber(crowd.entry, port=None, timers=Timers())
    await eventually(lambda: relay.status().neighbours >= 2, 30)

    async def visit(number):
        publisher = await official.client([crowd.entry], STREAM)
        await publisher.publish([{"number": number}])
        await eventually(lambda: {"number": number} in relay.values(), 30)
        await publisher.stop()

    for first in range(0, 8, 2):
        await asyncio.gather(visit(first), visit(first + 1))
    assert await crowd.hears(relay)
