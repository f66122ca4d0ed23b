"""Every address that a node hands us passes the guard. The servers here are our own, on loopback."""

import asyncio
import os
from dataclasses import replace

import pytest
from aiohttp import ClientSession, web

from pombo_push.errors import Unavailable
from pombo_push.net.guard import Guard, Scope
from pombo_push.net.web import Egress
from pombo_push.streamr import schema
from pombo_push.streamr.config import Address, EntryPoint, PeerConfig
from pombo_push.streamr.contact import Contact
from pombo_push.streamr.node import Node
from pombo_push.streamr.websocket import Dialler
from tests.support import eventually
from tests.support.streamr import PART, STREAM

NAMES = {"public.test": ["8.8.8.8"], "lan.test": ["10.0.0.1"], "here.test": ["127.0.0.1"]}


async def resolve(host, port):
    if host not in NAMES:
        raise OSError
    return NAMES[host]


@pytest.fixture
async def bystander(network):
    """A web server that records what it is asked, and redirects to itself."""
    asked = []

    async def handle(request):
        asked.append(request)
        return web.Response(status=302, headers={"Location": "/elsewhere"})

    server = await asyncio.get_running_loop().create_server(
        web.Server(handle, access_log=None), "127.0.0.1", 0
    )
    network.callback(server.close)
    return Address("127.0.0.1", server.sockets[0].getsockname()[1], tls=False), asked


@pytest.mark.parametrize(
    ("hosts", "scopes"),
    [
        (["here.test"], {Scope.LOOPBACK}),
        (["lan.test"], {Scope.PRIVATE}),
        (["lan.test", "127.0.0.1"], {Scope.PRIVATE, Scope.LOOPBACK}),
        (["here.test", "public.test"], {Scope.PUBLIC}),
        (["here.test", "unknown.test"], {Scope.PUBLIC}),
    ],
)
async def test_the_entry_points_decide_what_strangers_may_have_us_dial(hosts, scopes):
    """The node is never started, so it dials nothing."""
    entries = tuple(EntryPoint(os.urandom(20), Address(host, 1, tls=False)) for host in hosts)
    node = Node(PeerConfig(STREAM, entries, resolver=resolve), None, print, member=True)
    assert (await node.connector.reach.for_strangers()).scopes == scopes
    await node.close()


async def ask_to_be_dialled(stranger, relay, contact):
    await stranger.route(relay.node_id, schema.WEBSOCKET_CONNECTOR, schema.DIAL_ME, contact)


async def ask_in_layer_1(stranger, relay, contact):
    await stranger.route(relay.node_id, PART.discovery_service, schema.PING, contact)


async def name_as_a_neighbour(stranger, relay, contact):
    await stranger.befriend()
    await stranger.call(PART.delivery_service, schema.UPDATE, neighbours=[contact.wire])


async def ask_for_a_connectivity_check(stranger, relay, contact):
    check = schema.Frame(check={"host": contact.address.host, "port": contact.address.port})
    url = f"ws://127.0.0.1:{relay._config.listen[1]}/?action=connectivityRequest"
    async with ClientSession() as session, session.ws_connect(url) as socket:
        await socket.send_bytes(check.SerializeToString())
        assert schema.Frame.FromString(await socket.receive_bytes()).checked.nat == "unknown"


@pytest.mark.parametrize(
    "how", [ask_to_be_dialled, ask_in_layer_1, name_as_a_neighbour, ask_for_a_connectivity_check]
)
@pytest.mark.parametrize(
    ("own_host", "dialled"), [("here.test", True), ("public.test", False), ("lan.test", False)]
)
async def test_loopback_is_dialled_only_on_a_loopback_network(network, bystander, how, own_host, dialled):
    address, asked = bystander
    looked_up = []

    async def recording(host, port):
        looked_up.append(host)
        return await resolve(host.removeprefix("target."), port)

    relay = await network.subscriber(public_url=f"ws://{own_host}:1", resolver=recording)
    door = EntryPoint(relay.node_id, Address(*relay._config.listen, tls=False))
    target = Contact.new(os.urandom(20), replace(address, host="target.here.test"))
    await how(await network.stranger(door), relay, target)
    await eventually(lambda: "target.here.test" in looked_up and not relay._node.connector._attempts)
    assert looked_up.count("target.here.test") == 1
    assert len(asked) == dialled


async def test_a_redirect_is_not_followed_and_the_name_goes_in_the_host_header(bystander):
    address, asked = bystander
    dialler = Dialler(Egress())
    with pytest.raises(Unavailable, match="HTTP 302"):
        await dialler.dial(replace(address, host="here.test"), Guard(frozenset({Scope.LOOPBACK}), resolve))
    await dialler.close()
    assert [(request.path, request.host) for request in asked] == [("/", f"here.test:{address.port}")]


async def test_an_entry_point_is_dialled_only_where_the_operator_said(network, bystander):
    address, asked = bystander
    entry = await network.subscriber(public_url=str(address))
    true_entry = EntryPoint(entry.node_id, Address(*entry._config.listen, tls=False))
    relay = await network.subscriber(true_entry)
    await eventually(lambda: relay.status().neighbours)
    assert asked == []
