"""Which relay a client talks to, and how it comes by the relay's key."""

from coincurve import PublicKey

from pombo_push.chain import Chain, find_relay_key
from pombo_push.errors import ConfigError
from pombo_push.protocol.ethereum import address_of, parse_address, parse_public_key
from pombo_push.protocol.pasted import named, parse_stream_id


class RelayInfo:
    def __init__(
        self,
        push_stream: str | None,
        key: str | None,
        address: str | None,
        chain: Chain,
        graph_api_key: str | None,
    ) -> None:
        self._chain = chain
        self._graph_api_key = graph_api_key
        self._key = None if key is None else named("relay key", parse_public_key, key)
        self._address = None if address is None else named("relay address", parse_address, address)
        if self._key:
            owner = address_of(self._key)
            if self._address not in (None, owner):
                raise ConfigError(f"relay key: it belongs to {owner}, not to the relay {self._address}")
            self._address = owner
        if push_stream is None and self._address is None:
            raise ConfigError("push stream: none is given; `pombo-push info` prints a relay's")
        given = f"{self._address}/push" if push_stream is None else push_stream
        self.push_stream = named("push stream", parse_stream_id, given)

    async def key(self) -> PublicKey:
        if self._key is None:
            if self._address is None:
                raise ConfigError("relay key: give it, or the relay's address to look it up by")
            self._key = await find_relay_key(
                self.push_stream, self._address, chain=self._chain, graph_api_key=self._graph_api_key
            )
        return self._key
