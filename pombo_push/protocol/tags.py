"""Tags: one byte of a channel's hash, so that many channels share each of the 256."""

from typing import NewType

from pombo_push.protocol.ethereum import keccak
from pombo_push.protocol.refusal import Reason, Refused

Tag = NewType("Tag", str)
"""`0x` and two lower-case hex digits."""

ALL_TAGS = tuple(Tag(f"0x{byte:02x}") for byte in range(256))
_BY_TEXT: dict[str, Tag] = {tag: tag for tag in ALL_TAGS}


def channel_tag(stream_id: str, *, gated: bool = False) -> Tag:
    """The tag of a channel's message stream. Closed and paid channels count as gated."""
    prefix = "native:" if gated else "channel:"
    return ALL_TAGS[keccak((prefix + stream_id.lower()).encode())[0]]


def inbox_stream(address: str) -> str:
    """The stream that holds an account's direct messages. Its tag is that of an open channel."""
    return f"{address.lower()}/Pombo-DM-1"


def parse_tag(value: object) -> Tag:
    if isinstance(value, str) and value in _BY_TEXT:
        return _BY_TEXT[value]
    raise Refused(Reason.BAD_TAG, "a tag is 0x and two lower-case hex digits")
