"""Made-up devices whose tokens are as long, and as random, as real ones."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from cryptography.hazmat.primitives.asymmetric import ec

from bench.sink import PROVIDERS, Sink
from pombo_push.protocol.subscription import (
    ApnsToken,
    FcmToken,
    Subscription,
    WebPushSubscription,
    base64url,
)
from pombo_push.protocol.tags import Tag
from pombo_push.providers.credentials import public_point

MIXED = tuple(PROVIDERS)
_BROWSER_KEYS = 4096  # Past this many they repeat, which no sender here could notice or use.


@dataclass(frozen=True)
class Audience:
    """The devices under one tag. They take the providers in turn."""

    tag: Tag
    size: int
    providers: tuple[str, ...] = MIXED

    @property
    def numbers(self) -> range:
        first = int(self.tag, 16) << 24
        return range(first, first + self.size)

    def subscriptions(self, sink: Sink) -> Iterator[Subscription]:
        for number in self.numbers:
            yield _subscription(number, self.providers[number % len(self.providers)], sink)


def _subscription(number: int, provider: str, sink: Sink) -> Subscription:
    noise = hashlib.shake_128(number.to_bytes(4)).digest(128)
    if provider == "apns":
        return ApnsToken(f"{number:08x}{noise[:28].hex()}")
    text = base64url(noise)
    token = f"{number:08x}{text[:14]}:APA91b{text[14:148]}"
    if provider == "fcm":
        return FcmToken(token)
    key = _browser_key(number % _BROWSER_KEYS)
    return WebPushSubscription(sink.authorities["webpush"], f"/fcm/send/{token}", key, noise[-16:])


@cache
def _browser_key(_index: int) -> bytes:
    return public_point(ec.generate_private_key(ec.SECP256R1()).public_key())
