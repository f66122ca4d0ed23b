import json

import pytest
from coincurve import PrivateKey

from pombo_push.chain import Chain, find_relay_key, find_storage_urls, registries
from pombo_push.chain.inspection import stream_problems
from pombo_push.errors import ConfigError, Unavailable
from pombo_push.protocol.ethereum import address_of, checksummed
from tests.support import free_port
from tests.support.anvil import metadata_with

RELAY = PrivateKey().public_key
ADDRESS = address_of(RELAY)
STREAM = "0x" + "ab" * 20 + "/push"
API_KEY = "graph-s3cret"


async def test_the_relays_key_is_found_however_addresses_are_spelled(anvil, chain):
    owner, _, path = anvil.create_push_stream(RELAY).partition("/")
    assert await find_relay_key(f"{checksummed(owner)}/{path}", checksummed(ADDRESS), chain=chain) == RELAY


async def test_a_key_that_is_not_the_pinned_relays_is_refused(anvil, chain):
    other = PrivateKey().public_key
    with pytest.raises(ConfigError, match=f"belongs to {address_of(other)}, not to the relay {ADDRESS}"):
        await find_relay_key(anvil.create_push_stream(other), ADDRESS, chain=chain)


async def test_a_missing_stream_is_named(chain):
    with pytest.raises(ConfigError, match=f"{STREAM} does not exist"):
        await find_relay_key(STREAM, ADDRESS, chain=chain)


async def test_storage_urls_are_those_of_the_streams_own_nodes(anvil, chain):
    owner = anvil.account()
    stream_id = anvil.create_stream(owner, "/Pombo-DM-1")
    assert await find_storage_urls(stream_id, chain=chain) == []

    anvil.add_storage_node(["https://of-other-streams.example"])
    for node in (
        anvil.add_storage_node(["https://a.example/", "https://b.example:8002"]),
        anvil.add_storage_node(metadata=b"\xff not even text"),
        anvil.add_storage_node(["file:///etc/passwd", 5, "https://a.example", "http://c.example"]),
    ):
        anvil.store(owner, stream_id, node)
    expected = ["https://a.example", "https://b.example:8002", "http://c.example"]
    assert await find_storage_urls(stream_id, chain=chain) == expected
    assert await find_storage_urls(STREAM, chain=chain) == []


async def test_a_flooded_node_registry_is_not_walked(anvil, chain, monkeypatch):
    anvil.add_storage_node(["https://a.example"])
    monkeypatch.setattr(registries, "MAX_STORAGE_NODES", 0)
    with pytest.raises(Unavailable, match="set GRAPH_API_KEY"):
        await chain.storage_urls(STREAM)


@pytest.fixture
async def only_graph(serve):
    """A chain whose one RPC is down, with a gateway that knows one stream."""

    async def gateway(request, body):
        if request.path != f"/api/{API_KEY}/subgraphs/id/EGWFdhhiWypDuz22Uy7b3F69E9MEkyfU9iAQMttkH5Rj":
            return {"errors": [{"message": f"auth error: {request.path}"}]}
        stream = {"metadata": metadata_with(RELAY)}
        if "storageNodes { metadata }" in body["query"]:
            stream["storageNodes"] = [{"metadata": json.dumps({"urls": ["https://a.example"]})}]
        return {"data": {"stream": stream if body["variables"] == {"id": STREAM} else None}}

    return Chain([f"http://127.0.0.1:{free_port()}"], graph_gateway=await serve(gateway))


async def test_the_graph_stands_in_for_the_rpcs(only_graph):
    sources = {"chain": only_graph, "graph_api_key": API_KEY}
    assert await find_relay_key(STREAM, ADDRESS, **sources) == RELAY
    assert await find_storage_urls(STREAM, **sources) == ["https://a.example"]
    with pytest.raises(ConfigError, match="not to the relay"):
        await find_relay_key(STREAM, "0x" + "11" * 20, **sources)
    with pytest.raises(ConfigError, match="does not exist"):
        await find_relay_key(STREAM + "2", ADDRESS, **sources)


async def test_the_graph_can_tell_a_relay_that_its_key_is_not_the_streams(only_graph):
    assert await stream_problems(only_graph, STREAM, RELAY, API_KEY) == []
    [problem] = await stream_problems(only_graph, STREAM, PrivateKey().public_key, API_KEY)
    assert f"belongs to {ADDRESS}" in problem


async def test_when_every_source_fails_each_is_named_and_no_key_shown(only_graph):
    with pytest.raises(Unavailable, match=r"POLYGON_RPC_URLS.*GRAPH_API_KEY") as error:
        await find_relay_key(STREAM, ADDRESS, chain=only_graph, graph_api_key="wrong-s3cret")
    assert "s3cret" not in str(error.value)
