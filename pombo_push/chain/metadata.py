"""The JSON that streams and storage nodes keep on chain. No I/O."""

import json
from typing import Any

from coincurve import PublicKey

from pombo_push.errors import ConfigError
from pombo_push.protocol.ethereum import parse_public_key, public_key_hex

MAX_URLS_PER_NODE = 16


def _as_object(text: object) -> dict[str, Any] | None:
    try:
        value = json.loads(text) if isinstance(text, str) else None
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def relay_key_in(metadata: str) -> PublicKey:
    """The key that Pombo's apps find: `pk`, in the JSON that the string `description` holds."""
    fields = _as_object(metadata)
    if fields is None:
        raise ConfigError("the stream's metadata is not a JSON object")
    description = _as_object(fields.get("description"))
    if description is None or not isinstance(description.get("pk"), str):
        raise ConfigError("the stream's description holds no relay key (`pk`)")
    try:
        return parse_public_key(description["pk"])
    except ConfigError as error:
        raise ConfigError(f"the stream's `pk` is not a usable key ({error})") from None


def published_key(metadata: str) -> PublicKey | None:
    try:
        return relay_key_in(metadata)
    except ConfigError:
        return None


def has_one_partition(metadata: str) -> bool:
    """Streamr takes a missing count for one."""
    return bool((_as_object(metadata) or {}).get("partitions", 1) == 1)


def with_relay_key(metadata: str, key: PublicKey, **changes: object) -> str:
    """`metadata` with this key, and all else kept: a description that is not JSON moves to its `text`."""
    fields = _as_object(metadata)
    if fields is None:
        fields = {"description": metadata}
    old = fields.get("description")
    description = old if isinstance(old, dict) else _as_object(old)
    if description is None:
        description = {"text": old} if old else {}
    return _compact(fields | changes | {"description": _compact(description | {"pk": public_key_hex(key)})})


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def node_urls_in(metadata: str) -> list[str]:
    """A storage node's base URLs. A stranger wrote them: whoever dials one must pass the address guard."""
    urls = (_as_object(metadata) or {}).get("urls")
    if not isinstance(urls, list):
        return []
    usable = [
        url.rstrip("/") for url in urls if isinstance(url, str) and url.startswith(("http://", "https://"))
    ]
    return usable[:MAX_URLS_PER_NODE]
