"""Reads what a caller hands us. Every error names the argument and quotes no secret."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pombo_push.errors import ConfigError, PomboError
from pombo_push.protocol.subscription import Subscription, parse_subscription

T = TypeVar("T")
SubscriptionLike = Subscription | Mapping[str, Any] | str | bytes

MAX_SUBSCRIPTION_BYTES = 64 * 1024
_STREAM_ID = re.compile(r"[^\s/:\"'<>…]+/[^\s\"'<>…]+")
_MAX_STREAM_ID_CHARS = 1024


def named(name: str, parse: Callable[[Any], T], value: object) -> T:
    try:
        return parse(value)
    except PomboError as error:
        raise ConfigError(f"{name}: {error}") from None


def parse_stream_id(text: str) -> str:
    """The id as Streamr spells it: the owner in lower case, the path as given."""
    text = text.strip()
    if len(text) > _MAX_STREAM_ID_CHARS or not text.isprintable() or not _STREAM_ID.fullmatch(text):
        raise ConfigError("expected <address or ENS name>/<path>, without spaces or quotes")
    owner, _, path = text.partition("/")
    return f"{owner.lower()}/{path}"


def read_subscription(value: SubscriptionLike) -> Subscription:
    """From an object, or from JSON as it is saved or as a browser's console prints it, in quotes."""
    if isinstance(value, Subscription):
        return value
    return named(
        "subscription", parse_subscription, _json_in(value) if isinstance(value, str | bytes) else value
    )


def _json_in(data: str | bytes) -> object:
    if len(data) > MAX_SUBSCRIPTION_BYTES:
        raise ConfigError(f"subscription: longer than {MAX_SUBSCRIPTION_BYTES} bytes")
    try:
        text = data if isinstance(data, str) else data.decode(json.detect_encoding(data))
        return json.loads(text.strip().strip("\ufeff'`"))
    except (ValueError, RecursionError):
        raise ConfigError("subscription: not JSON; give what JSON.stringify(subscription) prints") from None
