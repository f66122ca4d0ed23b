"""What a device looks up: the relay's key, and a stream's storage nodes. RPCs first, then The Graph."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from coincurve import PublicKey

from pombo_push.chain.metadata import relay_key_in
from pombo_push.chain.registries import Chain
from pombo_push.errors import ConfigError, Unavailable
from pombo_push.protocol.ethereum import address_of, parse_address

T = TypeVar("T")


async def find_relay_key(
    stream_id: str, relay_address: str, *, chain: Chain, graph_api_key: str | None = None
) -> PublicKey:
    """The key on the push stream, only if it is the key of `relay_address`: no source has to be trusted."""
    pinned = parse_address(relay_address)
    metadata = await _look_up(stream_id, chain.stream_metadata, chain.graph_metadata, graph_api_key)
    if metadata is None:
        raise ConfigError(f"the stream {stream_id} does not exist on Polygon")
    key = relay_key_in(metadata)
    if address_of(key) != pinned:
        raise ConfigError(f"the key on the stream belongs to {address_of(key)}, not to the relay {pinned}")
    return key


async def find_storage_urls(stream_id: str, *, chain: Chain, graph_api_key: str | None = None) -> list[str]:
    return await _look_up(stream_id, chain.storage_urls, chain.graph_storage_urls, graph_api_key)


async def _look_up(
    stream_id: str,
    by_rpc: Callable[[str], Awaitable[T]],
    by_graph: Callable[[str, str], Awaitable[T]],
    graph_api_key: str | None,
) -> T:
    try:
        return await by_rpc(stream_id)
    except Unavailable as rpc_failure:
        if not graph_api_key:
            raise
        try:
            return await by_graph(stream_id, graph_api_key)
        except Unavailable as graph_failure:
            raise Unavailable(f"{rpc_failure}. {graph_failure}") from None
