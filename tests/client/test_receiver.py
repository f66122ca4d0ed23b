"""The check that a woken device makes, against storage nodes on TLS and the real registries."""

import asyncio
import json

import pytest
from coincurve import PrivateKey

from pombo_client import BlockingReceiver, Channel, Client, ConfigError, Receiver, Unavailable
from pombo_client.storage import last_url, signed_read
from pombo_client.testing import ALWAYS, Reply, Reset, Stall, colliding_channel
from pombo_push.net.guard import Guard, Scope
from pombo_push.net.web import Egress
from pombo_push.protocol.ethereum import address_of, parse_private_key, public_key_hex
from tests.support import vectors
from tests.support.anvil import Anvil

OPEN = Channel("example.eth/garden-1")
GATED = Channel("example.eth/vault-1", gated=True)
ACCOUNT = PrivateKey()
ADDRESS = address_of(ACCOUNT.public_key)
LOOPBACK = Guard(frozenset({Scope.LOOPBACK}))


def wake(channel, kind="public"):
    return {"type": "wake", "tag": channel.tag, "channelType": kind, "timestamp": 1}


def contents(news):
    return [each.content for each in news]


@pytest.fixture
async def node(emulators):
    return await emulators.add_storage_node()


@pytest.fixture
def options(emulators, clock):
    return {
        "account_key": ACCOUNT.to_hex(),
        "egress": Egress(emulators.ca_file),
        "now": clock,
        "rpc_urls": ["unused:"],
    }


@pytest.fixture
def receiver(options):
    return Receiver(**options)


@pytest.fixture(scope="module")
def anvil():
    with Anvil() as anvil:
        yield anvil


def test_a_signed_read_is_the_apps_byte_for_byte():
    vector = vectors("storage-signed-read.json")
    stream_id, headers = vector["message"].split("\n")[2], vector["headers"]
    assert last_url("https://1.storage.example", stream_id, {"count": "50", "format": "raw"}) == vector["url"]
    key, issued_at = parse_private_key(vector["userPriv"]), int(headers["x-pombo-issued-at"])
    unsorted = {"format": "raw", "count": "50"}
    assert signed_read(key, stream_id, unsorted, issued_at, headers["x-pombo-nonce"]) == headers


async def test_news_is_reported_once_and_only_for_its_channel(receiver, node, clock):
    quiet, elsewhere = colliding_channel(OPEN), Channel("example.eth/other-1")
    node.store(quiet.stream_id, "old")
    clock.time += 1
    for channel in (OPEN, quiet, elsewhere):
        receiver.follow(channel, storage_urls=[node.url])
    node.store(OPEN.stream_id, "new")
    node.store(elsewhere.stream_id, "under another tag")
    assert await receiver.receive(wake(OPEN, "keys")) == []
    assert not node.requests
    first, second = await asyncio.gather(receiver.receive(wake(OPEN)), receiver.receive(wake(OPEN)))
    assert contents(first + second) == ["new"]
    assert len(node.requests) == 4
    assert receiver.watermarks[OPEN] == node.newest_at(OPEN.stream_id)


async def test_only_gated_channels_and_inboxes_learn_the_account(receiver, node):
    for channel in (OPEN, GATED, Channel.inbox(ADDRESS)):
        if channel is not OPEN:
            node.readers[channel.stream_id] = {ADDRESS}
        node.store(channel.stream_id, "hello")
        receiver.follow(channel, since=0, storage_urls=[node.url])
        assert (await receiver.check(channel)).content == "hello"
    assert ["x-pombo-user" in request.headers for request in node.requests] == [False, True, True]
    with pytest.raises(ConfigError, match=r"^account key"):
        Receiver().follow(GATED)


@pytest.mark.parametrize(
    "fault",
    [Reply(503), Reset(), Stall(), Reply(200, body=b"<html>"), Reply(302, headers={"location": "/"})],
    ids=str,
)
async def test_the_next_node_is_tried_after(emulators, options, node, fault):
    broken = await emulators.add_storage_node()
    broken.script(fault, times=ALWAYS)
    node.store(OPEN.stream_id, "hello")
    receiver = Receiver(**options)
    receiver.follow(OPEN, since=0, storage_urls=[broken.url, node.url])
    assert contents(await receiver.receive(wake(OPEN))) == ["hello"]


async def test_a_4xx_is_every_nodes_answer_and_a_failure_shows_nothing(options, node):
    errors = []
    receiver = Receiver(**options, on_error=lambda channel, error: errors.append((channel, type(error))))
    node.store(OPEN.stream_id, "hello")
    receiver.follow(OPEN, since=0, storage_urls=[node.url, node.url])
    node.fail(403)
    node.fail(500, times=2)
    assert await receiver.receive(wake(OPEN)) == await receiver.receive(wake(OPEN)) == []
    assert errors == [(OPEN, ConfigError), (OPEN, Unavailable)]
    assert contents(await receiver.receive(wake(OPEN))) == ["hello"]


async def test_an_answer_is_one_object_or_a_list_with_the_newest_last(receiver, node):
    receiver.follow(OPEN, since=0, storage_urls=[node.url])
    for answer, newest in (({"timestamp": 1}, 1), ([{"timestamp": 2}, {"timestamp": 3}], 3)):
        node.script(Reply(200, body=json.dumps(answer).encode()))
        assert (await receiver.check(OPEN)).timestamp == newest


async def test_a_message_from_next_year_does_not_silence_the_channel(receiver, node, clock):
    receiver.follow(OPEN, since=0, storage_urls=[node.url])
    node.store(OPEN.stream_id, "early", int(clock() + 365 * 86400) * 1000)
    assert contents(await receiver.receive(wake(OPEN)) + await receiver.receive(wake(OPEN))) == ["early"]
    node.store(OPEN.stream_id, "honest", int(clock()) * 1000)
    assert contents(await receiver.receive(wake(OPEN))) == ["honest"]


async def test_the_blocking_twin_does_the_same(options, node):
    def run():
        with BlockingReceiver(**options) as receiver:
            receiver.follow(OPEN, since=0, storage_urls=[node.url])
            return contents(receiver.receive(wake(OPEN))), receiver.check(OPEN), receiver.watermarks

    node.store(OPEN.stream_id, "hello", 5)
    assert await asyncio.to_thread(run) == (["hello"], None, {OPEN: 5})


def stored_channel(anvil, *urls, gated=False):
    owner = anvil.account()
    stream_id = anvil.create_stream(owner, "/garden-1")
    if urls:
        anvil.store(owner, stream_id, anvil.add_storage_node(urls))
    return Channel(stream_id, gated)


async def test_nodes_are_found_on_chain_and_dialled_only_if_the_guard_allows(anvil, options, node):
    channel = stored_channel(anvil, node.url)
    node.store(channel.stream_id, "hello")
    options["rpc_urls"] = [anvil.url]
    by_default, local = Receiver(**options), Receiver(**options, guard=LOOPBACK)
    for receiver in (by_default, local):
        receiver.follow(channel, since=0)
    with pytest.raises(Unavailable, match="not public"):
        await by_default.check(channel)
    assert not node.connections
    assert contents(await local.receive(wake(channel))) == ["hello"]


async def test_a_signed_read_is_not_sent_in_clear_and_a_stream_needs_a_node(anvil, options):
    receiver = Receiver(**options | {"rpc_urls": [anvil.url]})
    for channel, error in (
        (stored_channel(anvil, "http://127.0.0.1:1", gated=True), "without TLS"),
        (stored_channel(anvil), "no storage node"),
    ):
        receiver.follow(channel)
        with pytest.raises((ConfigError, Unavailable), match=error):
            await receiver.check(channel)


async def test_known_nodes_outlast_an_outage_of_the_chain(options, node, clock):
    with Anvil() as anvil:
        channel = stored_channel(anvil, node.url)
        receiver = Receiver(**options | {"rpc_urls": [anvil.url]}, guard=LOOPBACK)
        receiver.follow(channel)
        assert await receiver.check(channel) is None
    clock.time += 2 * 3600
    node.store(channel.stream_id, "hello")
    assert (await receiver.check(channel)).content == "hello"


async def test_the_relays_key_is_found_on_chain_and_pinned(anvil):
    key = PrivateKey().public_key
    stream_id, keyless = anvil.create_push_stream(key), anvil.create_stream(anvil.account(), "/push")

    def find(stream_id, address):
        return Client(stream_id, relay_address=address, rpc_urls=[anvil.url]).relay_key()

    assert await find(stream_id, address_of(key)) == public_key_hex(key)
    with pytest.raises(ConfigError, match="not to the relay"):
        await find(stream_id, ADDRESS)
    with pytest.raises(ConfigError, match="no relay key"):
        await find(keyless, address_of(key))
