import asyncio
import gc
import socket
from dataclasses import replace

import pytest
from aiortc import RTCPeerConnection
from coincurve import PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from pombo_push.net.guard import Guard, Scope
from pombo_push.streamr import schema, signalling
from pombo_push.streamr.config import IceServer, Timers
from pombo_push.streamr.schema import WEBRTC_CONNECTOR
from pombo_push.streamr.webrtc import DataChannel, checked_candidate, split_description
from tests.support import eventually
from tests.support.streamr import PATIENT, STREAM, id_that, publish

LOOPBACK = Guard(frozenset({Scope.LOOPBACK}))


def candidate(host, port=9, protocol="udp"):
    return f"candidate:1 1 {protocol} 2130706431 {host} {port} typ host"


@pytest.fixture
def silent_port():
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.setblocking(False)
        yield listener


def has_mail(listener):
    try:
        return bool(listener.recv(1500))
    except BlockingIOError:
        return False


async def an_offer():
    channel = DataChannel(LOOPBACK, (), 1)
    sdp = await channel.offer()
    await channel.close()
    return split_description(sdp)[0]


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "10.0.0.1", "169.254.0.1", "224.0.0.1", "::ffff:10.0.0.1", "a.local", "example.org"]
)
def test_on_the_public_network_only_a_public_address_is_a_candidate(host):
    assert checked_candidate(candidate(host), Guard()) is None
    assert checked_candidate("a=" + candidate("8.8.8.8"), Guard()).ip == "8.8.8.8"


@given(st.lists(st.sampled_from([*candidate("8.8.8.8").split(), "10.0.0.1", "raddr", "rport", "-1", "x"])))
def test_any_candidate_line_is_checked_or_dropped(words):
    checked = checked_candidate(" ".join(words), Guard())
    assert checked is None or checked.ip == "8.8.8.8"


@pytest.mark.parametrize("trickled", [True, False], ids=["trickled first", "in the description"])
@pytest.mark.parametrize("allowed", [True, False])
async def test_a_candidate_is_sent_to_only_if_the_guard_allows(network, silent_port, trickled, allowed):
    relay = await network.subscriber()
    # Gathering stays on loopback either way; only the verdict on the candidate differs.
    relay._node.connector.reach._guard = type("Fixed", (Guard,), {"allows": lambda *_: allowed})(
        LOOPBACK.scopes
    )
    stranger = await network.stranger(relay.entry_point, node_id=id_that(offers_to=relay.node_id))
    line, sdp = candidate(*silent_port.getsockname()), await an_offer()
    if trickled:
        await stranger.route(relay.node_id, WEBRTC_CONNECTOR, schema.CANDIDATE, line=line, connection="c")
    else:
        sdp += f"a={line}\r\n"
    await stranger.route(relay.node_id, WEBRTC_CONNECTOR, schema.OFFER, sdp=sdp, connection="c")
    await eventually(lambda: stranger.got(schema.ANSWER, routed=True))
    if allowed:
        await eventually(lambda: has_mail(silent_port))
    else:
        await asyncio.sleep(0.3)
        assert not has_mail(silent_port)


async def test_bad_descriptions_cost_nothing(network):
    relay = await network.subscriber(timers=replace(PATIENT, handshake=0.5))
    good = await an_offer()
    lines = good.splitlines(keepends=True)
    damaged = ["", "m=application", good.replace("m=application", "m=video"), good + good]
    damaged += ["".join(lines[:index] + lines[index + 1 :]) for index in range(len(lines))]
    for sdp in damaged:
        stranger = await network.stranger(relay.entry_point, node_id=id_that(offers_to=relay.node_id))
        await stranger.route(relay.node_id, WEBRTC_CONNECTOR, schema.OFFER, sdp=sdp, connection="c")
    await eventually(lambda: not relay._node.connector._attempts)
    await publish(relay.entry_point, b"1")
    assert relay.received == [b"1"]


@pytest.mark.parametrize("role", ["offers_to", "answers_to"])
async def test_official_nodes_connect_although_stun_is_silent(network, official, silent_port, role):
    entry = await official.entry_point()
    stun = IceServer.parse(f"stun:127.0.0.1:{silent_port.getsockname()[1]}")
    relay = await network.subscriber(entry, port=None, ice_servers=(stun,), timers=Timers())
    publisher = await official.client([entry], STREAM, id_that(**{role: relay.node_id}))
    await publisher.publish([{"a": 1}])
    await eventually(lambda: relay.values() == [{"a": 1}])
    assert has_mail(silent_port)


async def test_a_burst_crosses_webrtc_whole_and_in_order(network):
    entry = await network.subscriber(stream_id="another")
    relay = await network.subscriber(entry.entry_point, port=None)
    publisher = await network.publisher(entry.entry_point)
    await publisher.wait_for_neighbour(30)
    contents = [b"%d" % number + bytes(2000) for number in range(300)]
    await asyncio.gather(*(publisher.publish(content, PrivateKey(), 60) for content in contents))
    assert relay.received == contents
    assert relay.status().webrtc_connections == 1


async def test_closed_connections_are_freed_even_if_python_never_collects(network, monkeypatch):
    """The relay makes collections rare, for the sake of fan-outs."""
    monkeypatch.setattr(signalling, "SWEEP_EVERY", 4)
    entry = await network.subscriber(stream_id="another")
    relay = await network.subscriber(entry.entry_point, port=None)
    gc.disable()
    network.callback(gc.enable)
    for _ in range(8):
        await publish(entry.entry_point, b"1")
        await eventually(lambda: not relay.status().webrtc_connections)
    assert sum(type(thing) is RTCPeerConnection for thing in gc.get_objects()) <= 8  # Of 16.
