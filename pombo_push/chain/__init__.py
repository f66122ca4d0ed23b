"""Polygon's Streamr registries and The Graph.

This is the read side, which is light to import. Signing lives in `chain.wallet` and `chain.changes`.
"""

from pombo_push.chain.discovery import find_relay_key, find_storage_urls
from pombo_push.chain.inspection import StreamReport, inspect_stream, stream_problems
from pombo_push.chain.metadata import relay_key_in
from pombo_push.chain.polygon import POLYGON, PUBLIC_RPC_URLS, Contracts
from pombo_push.chain.registries import Chain

__all__ = [
    "POLYGON",
    "PUBLIC_RPC_URLS",
    "Chain",
    "Contracts",
    "StreamReport",
    "find_relay_key",
    "find_storage_urls",
    "inspect_stream",
    "relay_key_in",
    "stream_problems",
]
