"""Whether apps can find the relay: its key on chain, and its peer in the Streamr network."""

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from pombo_push.admin.view import UNREACHABLE
from pombo_push.chain import PUBLIC_RPC_URLS, Chain, inspect_stream
from pombo_push.cli.doctor.findings import Check, Finding, sentence
from pombo_push.errors import PomboError
from pombo_push.identity import Identity, Network
from pombo_push.settings import Settings
from pombo_push.streamr.config import NODE_ID_BYTES, PeerConfig
from pombo_push.streamr.peer import probe

CHAIN, STREAMR = Check("chain"), Check("streamr")

_PROBE_SECONDS = 20
_CANNOT_JOIN = "Check STREAMR_ENTRY_POINTS, DNS, and that this machine may connect out."
_CHECK_URL = "Check that STREAMR_PUBLIC_URL leads to STREAMR_LISTEN: DNS, firewall, proxy and certificate."
_CHECK_UDP = "Allow UDP in the firewall, or set STREAMR_PUBLIC_URL, or a TURN server in STREAMR_ICE_SERVERS."


def uses_chain(settings: Settings, identity: Identity) -> bool:
    """A private network's stream is on no chain, unless the operator names one."""
    named = settings.polygon_rpc_urls is not PUBLIC_RPC_URLS
    return identity.network is Network.PUBLIC or (named and settings.push_stream_id is not None)


async def inspect_chain(settings: Settings, identity: Identity) -> AsyncIterator[Finding]:
    if not uses_chain(settings, identity):
        yield CHAIN.skip("This is not the public network, so apps are given the key by hand.")
        return
    chain = Chain(settings.polygon_rpc_urls, egress=settings.egress)
    try:
        report = await inspect_stream(chain, identity.stream_id, identity.relay_key.public_key)
    except PomboError as error:
        text = str(error).removesuffix(". Check POLYGON_RPC_URLS")
        yield CHAIN.fail(
            sentence(text), "Set POLYGON_RPC_URLS to a node that works. Delivery goes on meanwhile."
        )
        return
    for problem in report.problems:
        cause, _, fix = problem.partition(". ")
        yield CHAIN.fail(sentence(cause), fix)
    if not report.problems:
        yield CHAIN.ok(f"{identity.stream_id} holds this relay's key, and apps may publish to it.")


async def inspect_reach(identity: Identity, status: dict[str, Any] | None) -> AsyncIterator[Finding]:
    """Do what an app does, short of publishing."""
    if status is None:
        yield await _entry_points_answer(identity.peer)
        return
    node_id = bytes.fromhex(status["streamr"]["nodeId"])
    entry_points = identity.peer.other_entry_points or tuple(filter(None, [identity.entry_point]))
    result = await probe(replace(identity.peer, entry_points=entry_points), node_id, _PROBE_SECONDS)
    if result.reached and status["streamr"]["unreachable"]:  # A firewall lets this machine's own calls by.
        yield STREAMR.fail(f"This machine reaches the relay, but {UNREACHABLE}.", _CHECK_URL)
        return
    if result.reached:
        yield STREAMR.ok(f"A fresh peer found the relay and reached it by {result.transport}.")
        return
    if not identity.peer.other_entry_points or (result.listed and identity.peer.public_url):
        fix = _CHECK_URL if identity.peer.public_url else "Check STREAMR_LISTEN, and the firewall."
    elif result.joined:
        fix = (
            _CHECK_UDP if result.listed else "Wait a minute after a start. If it stays so, restart the relay."
        )
    else:
        fix = _CANNOT_JOIN
    yield STREAMR.fail(f"A fresh peer cannot reach the relay: {result.problem}.", fix)


async def _entry_points_answer(peer: PeerConfig) -> Finding:
    if not peer.other_entry_points:
        return STREAMR.skip("The relay is its own entry point, and is not running.")
    result = await probe(
        replace(peer, entry_points=peer.other_entry_points), bytes(NODE_ID_BYTES), _PROBE_SECONDS
    )
    if result.joined:
        return STREAMR.ok("A fresh peer can join the network. Start the relay to see whether it is found.")
    return STREAMR.fail(sentence(result.problem), _CANNOT_JOIN)
