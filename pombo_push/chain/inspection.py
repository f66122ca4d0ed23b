"""Whether the push stream on chain fits this relay."""

from dataclasses import dataclass

from coincurve import PublicKey

from pombo_push.chain.discovery import find_relay_key
from pombo_push.chain.metadata import has_one_partition, published_key
from pombo_push.chain.registries import EVERYONE, Chain
from pombo_push.errors import ConfigError, Unavailable
from pombo_push.protocol.ethereum import address_of, public_key_hex


@dataclass(frozen=True)
class StreamReport:
    """Holds no text from the chain, so all of it may be logged."""

    stream_id: str
    exists: bool = False
    key: str | None = None
    key_address: str | None = None
    key_matches: bool = False
    one_partition: bool = False
    public_publish: bool = False
    public_subscribe: bool = False
    relay_subscribe: bool = False

    @property
    def problems(self) -> list[str]:
        """What is wrong, worst first, each with its fix."""
        if not self.exists:
            return ["The stream is not on Polygon. Check PUSH_STREAM_ID, or run `pombo-push stream create`."]
        flaws = {
            "Apps may not publish to the stream.": not self.public_publish,
            "The stream has several partitions, and the relay reads only one.": not self.one_partition,
            "Everyone has the subscribe permission.": self.public_subscribe,
            # set-key grants it along with the key.
            "This relay lacks the subscribe permission.": self.key_matches and not self.relay_subscribe,
        }
        mend = "Run `pombo-push stream create` as its owner to mend that."
        return self._key_problems + [f"{flaw} {mend}" for flaw, found in flaws.items() if found]

    @property
    def _key_problems(self) -> list[str]:
        if self.key is None:
            return ["The stream holds no relay key, so no app can register. Run `pombo-push stream set-key`."]
        if not self.key_matches:
            return [
                f"The stream holds the key of another relay, {self.key_address}, so this one can open no "
                "registration. Set RELAY_PRIVATE_KEY to that relay's key, or run `pombo-push stream set-key`."
            ]
        return []


async def inspect_stream(chain: Chain, stream_id: str, relay_key: PublicKey) -> StreamReport:
    """Raises Unavailable if the chain cannot be reached."""
    metadata = await chain.stream_metadata(stream_id)
    if metadata is None:
        return StreamReport(stream_id)
    key = published_key(metadata)
    public = await chain.rights(stream_id, EVERYONE)
    relay = await chain.rights(stream_id, address_of(relay_key))
    return StreamReport(
        stream_id,
        exists=True,
        key=public_key_hex(key) if key else None,
        key_address=address_of(key) if key else None,
        key_matches=key is not None and key == relay_key,
        one_partition=has_one_partition(metadata),
        public_publish=public.publish,
        public_subscribe=public.subscribe,
        relay_subscribe=relay.subscribe,
    )


async def stream_problems(
    chain: Chain, stream_id: str, relay_key: PublicKey, graph_api_key: str | None
) -> list[str]:
    """If no RPC answers, The Graph can still say whether the key is right. Raises Unavailable."""
    try:
        return (await inspect_stream(chain, stream_id, relay_key)).problems
    except Unavailable:
        if not graph_api_key:
            raise
    try:
        await find_relay_key(stream_id, address_of(relay_key), chain=chain, graph_api_key=graph_api_key)
    except ConfigError as error:
        return [f"No app can register: {error}. Run `pombo-push stream show`."]
    return []
