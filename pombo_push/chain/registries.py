"""Reads Streamr's registries, from the contracts themselves or from The Graph's index of them."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import quote

import msgspec

from pombo_push.chain import views
from pombo_push.chain.metadata import node_urls_in
from pombo_push.chain.polygon import GRAPH_GATEWAY, POLYGON, PUBLIC_RPC_URLS, SUBGRAPH, Contracts
from pombo_push.chain.rpc import Rpc, post_json
from pombo_push.errors import Unavailable
from pombo_push.net.web import Egress

T = TypeVar("T")

TIMEOUT = 10.0
EVERYONE = "0x" + "00" * 20
FOREVER = 2**256 - 1

# The contract cannot list a stream's nodes, only answer for one node at a time, and anyone may register one.
MAX_STORAGE_NODES = 500
CALLS_AT_ONCE = 6  # Public RPCs throttle bursts, and some refuse batches.


@dataclass(frozen=True)
class Rights:
    """One user's own rights on a stream, in the contract's order. The numbers are Unix times."""

    edit: bool = False
    delete: bool = False
    publish_until: int = 0
    subscribe_until: int = 0
    grant: bool = False

    @property
    def publish(self) -> bool:
        return self.publish_until > time.time()

    @property
    def subscribe(self) -> bool:
        return self.subscribe_until > time.time()


class _Indexed(msgspec.Struct):
    metadata: str


class _IndexedStream(_Indexed, rename="camel"):
    storage_nodes: list[_Indexed] = []


class _GraphData(msgspec.Struct):
    stream: _IndexedStream | None


class _GraphReply(msgspec.Struct):
    data: _GraphData | None = None


class Chain:
    """Every method raises Unavailable if no source answers. Holds no connection, so it needs no closing."""

    def __init__(
        self,
        rpc_urls: Sequence[str] = PUBLIC_RPC_URLS,
        *,
        egress: Egress | None = None,
        contracts: Contracts = POLYGON,
        graph_gateway: str = GRAPH_GATEWAY,
        timeout: float = TIMEOUT,
    ) -> None:
        self.contracts = contracts
        self._egress = egress or Egress.from_environment()
        self._graph_gateway = graph_gateway
        self._timeout = timeout
        self.rpc = Rpc(rpc_urls, contracts.chain_id, self._egress, timeout)

    async def stream_metadata(self, stream_id: str) -> str | None:
        """None if there is no such stream."""
        # getStreamMetadata reverts for a missing stream, which each provider words its own way.
        call = views.encode_call("streamIdToMetadata(string)", canonical(stream_id))
        return await self._view(self.contracts.stream_registry, call, views.read_string) or None

    async def rights(self, stream_id: str, user: str) -> Rights:
        """What was granted to `user`, or to `EVERYONE`, on a stream that exists."""
        signature = "getDirectPermissionsForUser(string,address)"
        call = views.encode_call(signature, canonical(stream_id), int(user, 16))
        return await self._view(self.contracts.stream_registry, call, _read_rights)

    async def storage_urls(self, stream_id: str) -> list[str]:
        """The base URLs of the nodes that store the stream, in the registry's order."""
        call = views.encode_call("getNodes()")
        registered = await self._view(self.contracts.node_registry, call, views.read_nodes)
        nodes = [(address, metadata) for address, metadata in registered if node_urls_in(metadata)]
        if len(nodes) > MAX_STORAGE_NODES:
            raise Unavailable(f"over {MAX_STORAGE_NODES} storage nodes are registered; set GRAPH_API_KEY")
        slots = asyncio.Semaphore(CALLS_AT_ONCE)
        try:
            async with asyncio.TaskGroup() as group:
                checks = [group.create_task(self._stores(address, stream_id, slots)) for address, _ in nodes]
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return _urls_of(node[1] for node, check in zip(nodes, checks, strict=True) if check.result())

    async def graph_metadata(self, stream_id: str, api_key: str) -> str | None:
        stream = await self._indexed(stream_id, api_key, "metadata")
        return stream.metadata if stream else None

    async def graph_storage_urls(self, stream_id: str, api_key: str) -> list[str]:
        stream = await self._indexed(stream_id, api_key, "metadata storageNodes { metadata }")
        return _urls_of(node.metadata for node in stream.storage_nodes) if stream else []

    async def _stores(self, node: str, stream_id: str, slots: asyncio.Semaphore) -> bool:
        call = views.encode_call("isStorageNodeOf(string,address)", canonical(stream_id), int(node, 16))
        async with slots:
            return await self._view(self.contracts.stream_storage_registry, call, views.read_bool)

    async def _view(self, contract: str, call: bytes, read: Callable[[bytes], T]) -> T:
        params = [{"to": contract, "data": "0x" + call.hex()}, "latest"]
        return await self.rpc.ask("eth_call", params, lambda result: read(bytes.fromhex(result[2:])))

    async def _indexed(self, stream_id: str, api_key: str, fields: str) -> _IndexedStream | None:
        url = f"{self._graph_gateway}/api/{quote(api_key, safe='')}/subgraphs/id/{SUBGRAPH}"
        request = {
            "query": f"query($id: ID!) {{ stream(id: $id) {{ {fields} }} }}",
            "variables": {"id": canonical(stream_id)},
        }
        try:
            reply = await post_json(self._egress, url, request, _GraphReply, self._timeout)
        except Unavailable as failure:
            raise Unavailable(f"The Graph cannot be reached: {failure}") from None
        if reply.data is None:  # The gateway reports a bad key with status 200.
            raise Unavailable("The Graph refused the query. Check GRAPH_API_KEY")
        return reply.data.stream


def canonical(stream_id: str) -> str:
    """The registry spells the owner in lower case, and keeps the case of the path."""
    owner, slash, path = stream_id.partition("/")
    return owner.lower() + slash + path if slash else stream_id


def _read_rights(data: bytes) -> Rights:
    edit, delete, publish_until, subscribe_until, grant = views.read_numbers(data, 5)
    return Rights(bool(edit), bool(delete), publish_until, subscribe_until, bool(grant))


def _urls_of(node_metadata: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(url for metadata in node_metadata for url in node_urls_in(metadata)))
