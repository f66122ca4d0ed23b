"""A conversation, as far as push is concerned."""

from dataclasses import dataclass

from pombo_push.protocol.ethereum import parse_address
from pombo_push.protocol.pasted import named, parse_stream_id
from pombo_push.protocol.tags import Tag, channel_tag, inbox_stream


@dataclass(frozen=True)
class Channel:
    """An open or protected channel, or with `gated`, a closed, gated or paid one."""

    stream_id: str
    """Its message stream, whose id ends in `-1`."""
    gated: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "stream_id", named("stream id", parse_stream_id, self.stream_id))

    @classmethod
    def inbox(cls, address: str) -> "Channel":
        """Where an account's direct messages arrive."""
        return cls(inbox_stream(named("inbox address", parse_address, address)))

    @classmethod
    def of(cls, channel: "Channel | str") -> "Channel":
        """A bare stream id stands for an open channel."""
        return channel if isinstance(channel, Channel) else cls(channel)

    @property
    def tag(self) -> Tag:
        return channel_tag(self.stream_id, gated=self.gated)

    @property
    def keys_tag(self) -> Tag:
        """Key requests always go to the gated tag."""
        return channel_tag(self.stream_id, gated=True)

    @property
    def needs_signed_reads(self) -> bool:
        return self.gated or self.stream_id == inbox_stream(self.stream_id.partition("/")[0])
