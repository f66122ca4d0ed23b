"""Reads `--channel` and `--push`."""

import sys
from dataclasses import dataclass
from pathlib import Path

from pombo_push.errors import ConfigError
from pombo_push.protocol.pasted import MAX_SUBSCRIPTION_BYTES, named, parse_stream_id, read_subscription
from pombo_push.protocol.subscription import Subscription
from pombo_push.protocol.tags import Tag, channel_tag


@dataclass(frozen=True)
class Question:
    """With neither part, the question is whether everything works."""

    tag: Tag | None = None
    subscription: Subscription | None = None


def tag_of(channel: str, *, gated: bool) -> Tag:
    return channel_tag(named("--channel", parse_stream_id, channel), gated=gated)


def subscription_in(path: Path) -> Subscription:
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            return read_subscription(file.read(MAX_SUBSCRIPTION_BYTES + 1))
    except OSError as error:
        # Not quoted: it could be the subscription itself, pasted in place of a file's name.
        raise ConfigError(f"--push: the file cannot be read: {error.strerror}") from None
