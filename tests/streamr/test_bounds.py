"""One slow, broken or greedy node costs only its own connection."""

import asyncio
import os
import time
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import pytest

from pombo_push.streamr import connector, link, links, reach, schema, websocket
from pombo_push.streamr.config import Address, EntryPoint
from pombo_push.streamr.contact import Contact
from pombo_push.streamr.schema import LAYER_0, HandshakeError, RpcError
from tests.support import eventually, free_port
from tests.support.streamr import PART, PATIENT, message_frame, publish, rpc_frame, signed


async def is_hung_up(reader):
    with suppress(ConnectionError, TimeoutError):
        await asyncio.wait_for(reader.read(), 30)
    return reader.at_eof() or reader.exception() is not None


async def test_bad_frames_are_counted_and_the_next_is_handled(network):
    relay = await network.subscriber()
    stranger = await network.stranger(relay.entry_point)
    for frame in (
        b"\xff\xff",
        rpc_frame(LAYER_0, schema.ROUTE, b"\xff"),
        rpc_frame(LAYER_0, schema.CLOSEST, b""),
        message_frame(b"\xff"),
        rpc_frame(LAYER_0, schema.PING, bytes(100_000)),
        message_frame(signed(bytes(8193))),
        message_frame(signed(b"1")),
    ):
        await stranger.send(frame)
    await stranger.sync()
    assert (relay.drops, relay.received) == (["malformed"] * 4 + ["too_large"] * 2, [b"1"])


async def test_an_unknown_method_gets_an_error(network):
    stranger = await network.stranger((await network.subscriber()).entry_point)
    reply = await stranger.raw_call(LAYER_0, replace(schema.PING, name="other"))
    assert reply.error == RpcError.UNKNOWN_METHOD


async def test_a_frame_over_the_limit_closes_its_link(network):
    relay = await network.subscriber()
    stranger = await network.stranger(relay.entry_point)
    with suppress(ConnectionError):
        await stranger.send(bytes(schema.MAX_FRAME_BYTES + 1))
    await eventually(lambda: stranger.closed and relay.status().connections == 0)


@pytest.mark.parametrize(("version", "refused"), [("0.9", True), ("x", True), ("1.0", False), ("2.0", False)])
async def test_only_an_older_protocol_is_refused(network, version, refused):
    stranger = await network.stranger((await network.subscriber()).entry_point, version=version)
    assert (stranger.welcome.error == HandshakeError.VERSION) is refused


async def test_claiming_a_nodes_id_neither_takes_nor_ends_its_link(network):
    entry = await network.subscriber()
    relay = await network.subscriber(entry.entry_point)
    await eventually(lambda: entry.status().neighbours)
    impostor = await network.stranger(entry.entry_point, node_id=relay.node_id)
    assert (impostor.welcome.HasField("error"), impostor.welcome.error) == (True, HandshakeError.DUPLICATE)
    stranger = await network.stranger(entry.entry_point)
    victim = Contact.new(relay.node_id)
    await stranger.route(entry.node_id, schema.CONNECTION_MANAGER, schema.DISCONNECT, victim)
    await stranger.route(entry.node_id, PART.delivery_service, schema.LEAVE_STREAM, victim)
    assert not stranger.closed
    assert entry.status().neighbours == 1


@pytest.mark.parametrize(
    "said",
    [
        b"",
        b"GET / HTTP/1.1\r\nHost: a",
        b"\x16\x03\x01 not HTTP\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: a\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket\r\n"
        b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket\r\n"
        b"Sec-WebSocket-Protocol: chat\r\n\r\n",
    ],
    ids=["nothing", "half a request", "TLS", "plain request", "no handshake", "subprotocol"],
)
async def test_a_socket_that_does_not_say_who_it_is_is_closed_unlogged(network, said):
    relay = await network.subscriber(timers=replace(PATIENT, handshake=0.2))
    reader, writer = await asyncio.open_connection("127.0.0.1", relay.entry_point.address.port)
    network.callback(writer.close)
    writer.write(said)
    assert await is_hung_up(reader)


async def test_idle_sockets_do_not_keep_a_publisher_out(network):
    relay = await network.subscriber(timers=replace(PATIENT, handshake=600))
    port = relay.entry_point.address.port
    idle = [await asyncio.open_connection("127.0.0.1", port) for _ in range(websocket.MAX_ARRIVALS + 10)]
    for _, writer in idle:
        network.callback(writer.close)
    await publish(relay.entry_point, b"1")
    assert relay.received == [b"1"]
    assert all([await is_hung_up(reader) for reader, _ in idle[:10]])


async def test_at_the_cap_a_newcomer_displaces_a_stranger_and_no_neighbour(network, monkeypatch):
    monkeypatch.setattr(links, "MAX_LINKS", 5)
    relay = await network.subscriber()
    other = await network.subscriber(relay.entry_point)
    await eventually(lambda: relay.status().neighbours)
    strangers = [await network.stranger(relay.entry_point) for _ in range(20)]
    await eventually(lambda: [stranger.closed for stranger in strangers] == [True] * 16 + [False] * 4)
    assert (relay.status().connections, relay.status().neighbours) == (5, 1)
    await publish(relay.entry_point, b"1")
    await eventually(lambda: other.received == [b"1"])


async def flood_past_a_deaf_neighbour(network, relay, until):
    source, deaf, attentive = [await network.stranger(relay.entry_point) for _ in range(3)]
    for neighbour in (deaf, attentive):
        await neighbour.befriend()
    deaf.stop_reading()
    for number in range(1000):
        content = b"%d" % number + bytes(200_000)
        await source.send(message_frame(signed(content)))
        await source.sync()
        await attentive.sync()
        assert attentive.messages() == [content]
        attentive.frames.clear()
        if until(relay.status()):
            return
    pytest.fail("200 MB were queued for a neighbour that reads nothing")


async def test_a_neighbour_that_stops_reading_loses_only_its_own_messages(network):
    relay = await network.subscriber(timers=replace(PATIENT, neighbour_update=600, keep_alive=600))
    await flood_past_a_deaf_neighbour(network, relay, lambda status: status.unsent_frames > 3)
    assert relay._node.links.backlog.size <= link.MAX_QUEUED_BYTES


async def test_when_all_queues_together_grow_too_long_the_longest_is_closed(network, monkeypatch):
    monkeypatch.setattr(links, "MAX_BACKLOG_BYTES", 1_000_000)
    relay = await network.subscriber(timers=replace(PATIENT, neighbour_update=600, keep_alive=600))
    await flood_past_a_deaf_neighbour(network, relay, lambda status: status.neighbours == 1)
    assert relay._node.links.backlog.size == 0


async def test_a_flood_gives_way_to_other_tasks_and_connections(network):
    """Time stands for work done here: each message costs a millisecond, so a turn holds three at most."""
    relay = await network.subscriber()
    flooder = await network.stranger(relay.entry_point)
    relay._role._verifier._on_message = lambda content: (relay.received.append(content), time.sleep(0.001))
    for frame in [message_frame(signed(b"0")) for _ in range(300)]:
        await flooder.send(frame)
    counts = [0]
    while counts[-1] < 300:
        await asyncio.sleep(0)
        counts.append(len(relay.received))
    assert max(later - earlier for earlier, later in pairwise(counts)) <= 3


async def test_requests_to_be_dialled_are_bounded_and_shared_fairly(network):
    relay = await network.subscriber()
    stranger = await network.stranger(relay.entry_point)
    open_now = set()

    async def hold(reader, writer):
        open_now.add(writer)
        await reader.read()
        open_now.remove(writer)
        writer.close()

    server = await asyncio.start_server(hold, "127.0.0.1", 0)
    network.callback(server.close)
    address = Address("127.0.0.1", server.sockets[0].getsockname()[1], tls=False)
    for _ in range(3 * connector.MAX_ATTEMPTS):
        sender = Contact.new(os.urandom(20), address)
        await stranger.route(relay.node_id, schema.WEBSOCKET_CONNECTOR, schema.DIAL_ME, sender)
    await eventually(lambda: len(open_now) == connector.MAX_ATTEMPTS)
    honest, other_link = await network.subscriber(), await network.stranger(relay.entry_point)
    sender = Contact.new(honest.node_id, honest.entry_point.address)
    await other_link.route(relay.node_id, schema.WEBSOCKET_CONNECTOR, schema.DIAL_ME, sender)
    await eventually(lambda: honest.status().connections and len(open_now) == connector.MAX_ATTEMPTS - 1)
    await relay.__aexit__()
    await eventually(lambda: not open_now)


async def test_one_links_searches_are_bounded_and_leave_room_for_another(network):
    relay = await network.subscriber()
    greedy, modest = [await network.stranger(relay.entry_point) for _ in range(2)]
    calls = [greedy.raw_call(LAYER_0, schema.FETCH_FOR_ME, key=os.urandom(20)) for _ in range(300)]
    *replies, other = await asyncio.gather(
        *calls, modest.raw_call(LAYER_0, schema.FETCH_FOR_ME, key=bytes(20))
    )
    assert any(reply.error == RpcError.SERVER for reply in replies)
    assert not other.HasField("error")


async def test_names_that_never_resolve_tie_up_a_bounded_number_of_look_ups(network):
    names = []

    async def never(host, port):
        names.append(host)
        await asyncio.Event().wait()

    relay = await network.subscriber(resolver=never)
    stranger = await network.stranger(relay.entry_point)
    for number in range(200):
        sender = Contact.new(os.urandom(20), Address(f"{number}.test", 1, tls=False))
        await stranger.route(relay.node_id, schema.WEBSOCKET_CONNECTOR, schema.DIAL_ME, sender)
    assert len(names) == reach.MAX_LOOKUPS


async def test_nobody_can_call_in_the_name_of_an_entry_point_that_is_down(network):
    down = EntryPoint(os.urandom(20), Address("127.0.0.1", free_port(), tls=False))
    relay = await network.subscriber(down, wait=False)
    await eventually(lambda: "cannot be connected to" in relay.status().reason)
    impostor = await network.stranger(relay.entry_point, node_id=down.node_id)
    assert impostor.welcome.HasField("error")
    assert relay.status().entry_points_connected == 0


async def test_replies_that_are_never_acknowledged_do_not_pile_up(network):
    relay = await network.subscriber()
    stranger = await network.stranger(relay.entry_point)
    await asyncio.gather(
        *(stranger.route(relay.node_id, PART.discovery_service, schema.PING) for _ in range(500))
    )
    assert len(relay._node.rpc._pending) < 200
