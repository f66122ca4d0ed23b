"""Signing and checking stream messages. No I/O, no clock."""

from binascii import hexlify
from collections.abc import Callable

from coincurve import PrivateKey
from google.protobuf.message import DecodeError

from pombo_push.protocol.ethereum import address_bytes, recover_personal, sign_personal
from pombo_push.streamr.bounded import Seen
from pombo_push.streamr.schema import Message, StreamMessage

SEEN_MESSAGES = 65_536  # Eight seconds at full speed. Copies from other neighbours come within one.
MAX_OVERHEAD_BYTES = 2048  # Ids, references and a signature, around the content.
_ETHEREUM_SIGNATURE = 1


def signed_bytes(message: Message, content: bytes) -> bytes:
    """What a publisher signs: its fields in a row, with nothing between them."""
    i, body = message.id, message.content
    head = b"%b%d%d%d0x%b%b" % (i.stream, i.partition, i.timestamp, i.sequence, hexlify(i.publisher), i.chain)
    if message.HasField("previous"):
        head += b"%d%d" % (message.previous.timestamp, message.previous.sequence)
    if body.HasField("next_key"):
        content += body.next_key.id + body.next_key.data
    return head + content


def sign(stream_id: str, content: bytes, key: PrivateKey, timestamp_ms: int, chain: str) -> bytes:
    """A message as Pombo's apps make it: JSON, in clear, the first and last of its chain."""
    message = StreamMessage(signature_type=_ETHEREUM_SIGNATURE, content={"data": content})
    message.id.stream, message.id.timestamp = stream_id.encode(), timestamp_ms
    message.id.publisher, message.id.chain = address_bytes(key.public_key), chain.encode()
    message.signature = sign_personal(key, signed_bytes(message, content))
    wire: bytes = message.SerializeToString()
    return wire


class Verifier:
    """Gives each genuine message of one stream to `on_message`, once."""

    def __init__(
        self,
        stream_id: str,
        max_content_bytes: int,
        on_message: Callable[[bytes], None],
        on_drop: Callable[[str], None],
    ) -> None:
        self._stream = stream_id.encode()
        self._max_content_bytes = max_content_bytes
        self._on_message = on_message
        self._on_drop = on_drop
        self._seen = Seen(SEEN_MESSAGES)

    def take(self, wire: bytes) -> bool:
        """True if the message should be passed on: it is new, and not known to be false.

        What is too large for us, or of a kind that we cannot check, may still matter to other subscribers.
        """
        try:
            message = StreamMessage.FromString(wire)
        except DecodeError:
            return self._drop("malformed")
        message_id, body = message.id, message.content  # While held, protobuf does not wrap them anew.
        if message_id.stream != self._stream or message_id.partition:
            return self._drop("malformed")
        if not message.HasField("content"):
            return self._leave_to_others(wire, "malformed")
        content = body.data
        if len(content) > self._max_content_bytes or len(wire) > self._max_content_bytes + MAX_OVERHEAD_BYTES:
            return self._leave_to_others(wire, "too_large")
        if message.signature_type != _ETHEREUM_SIGNATURE:
            return self._leave_to_others(wire, "bad_signature")
        signed = signed_bytes(message, content)
        # The signature does not fix where the content starts, so a copy with that boundary moved also
        # verifies. It must not pass for the original, and neither must a forgery: mark only after checking.
        identity = (signed, content)
        if identity in self._seen:
            return False
        if recover_personal(message.signature, signed) != message_id.publisher:
            return self._drop("bad_signature")
        self._seen.add(identity)
        self._on_message(content)
        return True

    def _drop(self, reason: str) -> bool:
        self._on_drop(reason)
        return False

    def _leave_to_others(self, wire: bytes, reason: str) -> bool:
        if not self._seen.is_new(wire):
            return False
        self._on_drop(reason)
        return True
