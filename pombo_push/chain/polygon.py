"""Where Streamr lives on Polygon. A test compares these values with the @streamr/config package."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Contracts:
    chain_id: int
    stream_registry: str
    stream_storage_registry: str
    node_registry: str


POLYGON = Contracts(
    chain_id=137,
    stream_registry="0x0D483E10612F327FC11965Fc82E90dC19b141641",
    stream_storage_registry="0xe8e2660CeDf2a59C917a5ED05B72df4146b58399",
    node_registry="0x080F34fec2bc33928999Ea9e39ADc798bEF3E0d6",
)

PUBLIC_RPC_URLS = (
    "https://polygon.drpc.org",
    "https://rpc-mainnet.matic.quiknode.pro",
    "https://polygon-bor-rpc.publicnode.com",
)

GRAPH_GATEWAY = "https://gateway.thegraph.com"
SUBGRAPH = "EGWFdhhiWypDuz22Uy7b3F69E9MEkyfU9iAQMttkH5Rj"
