"""The messages on the push stream, and what a device receives."""

from enum import StrEnum
from typing import Any

import msgspec

from pombo_push.protocol.decoding import decode
from pombo_push.protocol.envelope import Envelope
from pombo_push.protocol.proof import MAX_NONCE, proof_of
from pombo_push.protocol.refusal import Reason, Refused
from pombo_push.protocol.subscription import Subscription, parse_subscription, subscription_json
from pombo_push.protocol.tags import Tag, parse_tag

MAX_MESSAGE_BYTES = 8 * 1024
PUSH_TTL_SECONDS = 24 * 60 * 60


class Lane(StrEnum):
    """Wakes merge only within a lane, so a silent key request never swallows a message."""

    MESSAGES = "messages"
    KEYS = "keys"


class ChannelType(StrEnum):
    PUBLIC = "public"
    PRIVATE = "private"
    KEYS = "keys"
    UNKNOWN = "unknown"

    @classmethod
    def _missing_(cls, value: object) -> "ChannelType":
        # The proof does not cover this field, and a stranger's text is never forwarded.
        return cls.UNKNOWN

    @property
    def lane(self) -> Lane:
        return Lane.KEYS if self is ChannelType.KEYS else Lane.MESSAGES


class Wake(msgspec.Struct, frozen=True):
    tag: Tag
    pow: str
    nonce: int
    epoch: int
    channel_type: ChannelType

    @classmethod
    def proven(cls, tag: Tag, epoch: int, nonce: int, channel_type: ChannelType) -> "Wake":
        return cls(tag, proof_of(tag, epoch, nonce), nonce, epoch, channel_type)

    def encode(self, now_ms: int) -> bytes:
        return msgspec.json.encode(
            {
                "type": "notification",
                "tag": self.tag,
                "pow": self.pow,
                "nonce": self.nonce,
                "epoch": self.epoch,
                "channelType": self.channel_type,
                "timestamp": now_ms,
            }
        )


class Action(StrEnum):
    REGISTER = "registration"
    UNREGISTER = "unregistration"


class Registration(msgspec.Struct, frozen=True):
    """The plaintext of an envelope: a device joins or leaves a tag."""

    action: Action
    tag: Tag
    subscription: Subscription
    timestamp: int
    """The sender's clock in milliseconds; 0 if it gave none."""

    def encode(self) -> bytes:
        return msgspec.json.encode(
            {
                "type": self.action,
                "tag": self.tag,
                "subscription": subscription_json(self.subscription),
                "timestamp": self.timestamp,
            }
        )


class Payload(msgspec.Struct, frozen=True, rename="camel", tag_field="type", tag="wake"):
    """What a device receives. As JSON: `{"type": "wake", "tag", "channelType", "timestamp"}`."""

    tag: Tag
    channel_type: ChannelType
    timestamp: int
    """The relay's clock in milliseconds."""

    def encode(self) -> bytes:
        return msgspec.json.encode(self)


class _Fields(msgspec.Struct, rename="camel"):
    """Every field of every message. Each is checked by its reader, which knows the reason to give."""

    type: Any = None
    tag: Any = None
    pow: Any = None
    nonce: Any = None
    epoch: Any = None
    channel_type: Any = None
    v: Any = None
    epk: Any = None
    iv: Any = None
    ct: Any = None
    subscription: Any = None
    timestamp: Any = None


_FIELDS = msgspec.json.Decoder(_Fields)


def parse_message(data: bytes) -> Wake | Envelope:
    """Read one message from the stream. The proof is not checked yet, nor the envelope opened."""
    if len(data) > MAX_MESSAGE_BYTES:
        raise Refused(Reason.TOO_LARGE, f"a message has at most {MAX_MESSAGE_BYTES} bytes")
    fields = decode(_FIELDS, data, Reason.MALFORMED, Reason.NOT_JSON)
    if fields.type == "sealed":
        return Envelope.from_fields(fields.v, fields.epk, fields.iv, fields.ct)
    if fields.type == "notification" or (fields.type is None and fields.tag is not None):
        return _parse_wake(fields)
    if fields.type in (Action.REGISTER, Action.UNREGISTER):
        raise Refused(Reason.NOT_SEALED, "a registration must be sealed to the relay's key")
    raise Refused(Reason.UNKNOWN_TYPE, "the message is neither a wake nor an envelope")


def parse_registration(plaintext: bytes) -> Registration:
    fields = decode(_FIELDS, plaintext, Reason.MALFORMED, Reason.NOT_JSON)
    if fields.type not in (Action.REGISTER, Action.UNREGISTER):
        raise Refused(Reason.UNKNOWN_TYPE, "the envelope holds no registration or unregistration")
    timestamp = fields.timestamp if _is_count(fields.timestamp) else 0
    tag = parse_tag(fields.tag)
    return Registration(Action(fields.type), tag, parse_subscription(fields.subscription), timestamp)


def _parse_wake(fields: _Fields) -> Wake:
    tag = parse_tag(fields.tag)
    if not (isinstance(fields.pow, str) and _is_count(fields.nonce) and _is_count(fields.epoch)):
        raise Refused(Reason.MALFORMED, "a wake needs pow as a string, and nonce and epoch as whole numbers")
    return Wake(tag, fields.pow, fields.nonce, fields.epoch, ChannelType(fields.channel_type))


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value <= MAX_NONCE
