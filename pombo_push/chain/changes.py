"""The transactions that make a push stream right.

A plan is the difference between what is on chain and what should be, so making it again after an interruption
gives only what is left.
"""

from collections.abc import Callable, Coroutine
from dataclasses import astuple, dataclass, replace

from coincurve import PublicKey
from eth_abi.abi import encode

from pombo_push.chain.metadata import has_one_partition, published_key, with_relay_key
from pombo_push.chain.registries import EVERYONE, FOREVER, Chain, Rights
from pombo_push.chain.views import selector
from pombo_push.errors import ConfigError
from pombo_push.protocol.ethereum import address_of

_RIGHTS_LIST = "(bool,bool,uint256,uint256,bool)[]"
_CREATORS_RIGHTS = Rights(edit=True, delete=True, publish_until=FOREVER, subscribe_until=FOREVER, grant=True)


@dataclass(frozen=True)
class Change:
    """One call to the stream registry."""

    summary: str
    data: bytes


Planner = Callable[[Chain, str, str, PublicKey], Coroutine[None, None, list[Change]]]


async def plan_create(chain: Chain, stream_id: str, signer: str, relay_key: PublicKey) -> list[Change]:
    """One partition, the relay's key, publishing for everyone, and subscribing for the relay alone."""
    relay = address_of(relay_key)
    metadata = await chain.stream_metadata(stream_id)
    if metadata is None:
        return [_creation(stream_id, signer, relay_key)]
    key = published_key(metadata)
    if key is not None and key != relay_key:
        raise ConfigError(
            f"{stream_id} exists, with the key of another relay, {address_of(key)}. "
            "To take it from that relay, run `pombo-push stream set-key`"
        )
    rights = {user: await chain.rights(stream_id, user) for user in (signer, relay, EVERYONE)}
    changes = _regrant(stream_id, signer, rights, _open_to_apps(_sole_subscriber(rights, relay)))
    if key is None or not has_one_partition(metadata):
        wanted = with_relay_key(metadata, relay_key, partitions=1)
        changes.append(_rewrite(stream_id, signer, rights, wanted, "Set one partition and the relay's key"))
    return changes


async def plan_set_key(chain: Chain, stream_id: str, signer: str, relay_key: PublicKey) -> list[Change]:
    """The relay's key in place of the last one, whose subscribe permission it takes over."""
    relay = address_of(relay_key)
    metadata = await chain.stream_metadata(stream_id)
    if metadata is None:
        raise ConfigError(f"{stream_id} is not on Polygon. Check the id, or run `pombo-push stream create`")
    old_key = published_key(metadata)
    old_relay = address_of(old_key or relay_key)
    rights = {user: await chain.rights(stream_id, user) for user in (signer, old_relay, relay)}
    relays = {user: rights[user] for user in (old_relay, relay)}
    # Permissions go first: once the key is replaced, nothing tells a second run who the old relay was.
    changes = _regrant(stream_id, signer, rights, _sole_subscriber(relays, relay))
    if old_key is None or old_relay != relay:
        summary = f"Replace the key of {old_relay}, which apps pin," if old_key else "Set the key"
        wanted = with_relay_key(metadata, relay_key)
        changes.append(_rewrite(stream_id, signer, rights, wanted, f"{summary} with that of {relay}"))
    return changes


def _sole_subscriber(rights: dict[str, Rights], relay: str) -> dict[str, Rights]:
    return {user: replace(own, subscribe_until=FOREVER * (user == relay)) for user, own in rights.items()}


def _open_to_apps(rights: dict[str, Rights]) -> dict[str, Rights]:
    return rights | {EVERYONE: Rights(publish_until=FOREVER)}


def _creation(stream_id: str, signer: str, relay_key: PublicKey) -> Change:
    owner, _, path = stream_id.partition("/")
    if owner != signer:
        raise ConfigError(
            f"{stream_id} is not on Polygon, and this key can create only streams under {signer}. "
            f"Use the key of {owner}, or run `pombo-push stream create /{path}`"
        )
    relay = address_of(relay_key)
    rights = _open_to_apps(_sole_subscriber({relay: Rights(), signer: _CREATORS_RIGHTS}, relay))
    data = _call(
        "createStreamWithPermissions",
        ["string", "string", "address[]", _RIGHTS_LIST],
        [f"/{path}", with_relay_key("{}", relay_key, partitions=1), *_columns(rights)],
    )
    return Change(f"Create it with the relay's key. Everyone may publish; only {relay} may subscribe", data)


def _regrant(stream_id: str, signer: str, now: dict[str, Rights], wanted: dict[str, Rights]) -> list[Change]:
    differing = {user: rights for user, rights in wanted.items() if rights != now[user]}
    if not differing:
        return []
    _require(now[signer].grant, "grant", signer, stream_id)
    data = _call("setPermissions", ["string", "address[]", _RIGHTS_LIST], [stream_id, *_columns(differing)])
    summary = "; ".join(_difference(user, now[user], rights) for user, rights in differing.items())
    return [Change(f"Set permissions: {summary}", data)]


def _difference(user: str, now: Rights, wanted: Rights) -> str:
    verbs = []
    if wanted.publish_until != now.publish_until:
        verbs.append("may publish")
    if wanted.subscribe_until != now.subscribe_until:
        verbs.append("may subscribe" if wanted.subscribe else "may no longer subscribe")
    return f"{'the public' if user == EVERYONE else user} {' and '.join(verbs)}"


def _rewrite(stream_id: str, signer: str, rights: dict[str, Rights], metadata: str, summary: str) -> Change:
    _require(rights[signer].edit, "edit", signer, stream_id)
    return Change(summary, _call("updateStreamMetadata", ["string", "string"], [stream_id, metadata]))


def _require(held: bool, permission: str, signer: str, stream_id: str) -> None:
    if not held:
        raise ConfigError(f"{signer} lacks the {permission} permission on {stream_id}. Use its owner's key")


def _columns(rights: dict[str, Rights]) -> tuple[list[str], list[tuple[object, ...]]]:
    return list(rights), [astuple(own) for own in rights.values()]


def _call(function: str, kinds: list[str], arguments: list[object]) -> bytes:
    return selector(f"{function}({','.join(kinds)})") + encode(kinds, arguments)
