"""Web Push (RFC 8030) with VAPID (RFC 8292)."""

from base64 import urlsafe_b64encode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b

from py_vapid.jwt import sign

from pombo_push.net.batch import Header, Request
from pombo_push.net.guard import Guard, Resolver
from pombo_push.net.http2 import UnindexedHeader
from pombo_push.net.pool import Pool
from pombo_push.net.route import Route, Trust
from pombo_push.net.web import Reply
from pombo_push.protocol.messages import PUSH_TTL_SECONDS, Payload
from pombo_push.protocol.subscription import WebPushSubscription
from pombo_push.providers.config import ProviderConfig
from pombo_push.providers.encryption import OVERHEAD_BYTES, encrypt, record_of
from pombo_push.providers.hosts import is_google
from pombo_push.providers.outcome import Outcome, Verdict
from pombo_push.providers.page import Page, Progress, alike, post_to
from pombo_push.providers.tokens import Clock
from pombo_push.providers.webpush_replies import read_web_push, wants_new_connection

TOKEN_LIFE_SECONDS = 12 * 3600
"""Half the most that RFC 8292 allows, so that a clock may be hours off either way."""
TOKEN_RENEWAL_SECONDS = 6 * 3600
MAX_CACHED_TOKENS = 1024
STRANGER_CONNECTIONS = 2
TOPIC_BYTES = 24
"""32 characters of base64url: the longest allowed, and a length that Apple can decode."""

_NOT_ALLOWED = Outcome(Verdict.CONFIG, "host_not_allowed")
_BAD_KEYS = Outcome(Verdict.SUSPECT, "bad_keys")


@dataclass(frozen=True)
class _Origin:
    route: Route
    authorization: Header = field(repr=False)
    signed_at: float


class WebPush:
    def __init__(self, config: ProviderConfig, pool: Pool, now: Clock, resolver: Resolver) -> None:
        self._config, self._pool, self._now, self._resolver = config, pool, now, resolver
        # Apart by trust, so that strangers cannot push out Apple's token, which must last an hour.
        self._origins: dict[Trust, dict[str, _Origin]] = {trust: {} for trust in Trust}

    async def send(
        self, payload: Payload, devices: Sequence[WebPushSubscription], progress: Progress
    ) -> list[Outcome]:
        """All of `devices` are at one origin."""
        authority = devices[0].authority
        if not self._config.hosts.allows(authority):  # WEBPUSH_HOSTS has changed since they registered.
            return alike(_NOT_ALLOWED, len(devices), progress)
        origin = self._origin(authority)
        # Google takes a topic for a collapse key, and then delays all but 20 pushes by minutes.
        topic_key = None if is_google(authority) else self._config.topic_key
        page = _WebPushPage(payload, devices, progress, origin.authorization, topic_key, self._now)
        await self._pool.send(origin.route, page)
        return page.outcomes

    def _origin(self, authority: str) -> _Origin:
        trust, now = self._config.hosts.trust_in(authority), self._now()
        cache = self._origins[trust]
        origin = cache.pop(authority, None)
        if origin is None or not 0 <= now - origin.signed_at < TOKEN_RENEWAL_SECONDS:
            route = self._route(authority, trust)
            origin = _Origin(route, self._authorization(route.url, now), now)
        if len(cache) >= MAX_CACHED_TOKENS:
            del cache[next(iter(cache))]
        cache[authority] = origin
        return origin

    def _route(self, authority: str, trust: Trust) -> Route:
        guard = Guard(self._config.hosts.scopes_for(authority), self._resolver)
        if trust is Trust.STRANGER:
            return Route(authority, guard, trust, "webpush", STRANGER_CONNECTIONS, STRANGER_CONNECTIONS)
        return Route(authority, guard, trust, "webpush")

    def _authorization(self, audience: str, now: float) -> Header:
        vapid = self._config.vapid
        claims = {"aud": audience, "exp": int(now) + TOKEN_LIFE_SECONDS, "sub": self._config.vapid_subject}
        return b"authorization", f"vapid t={sign(claims, vapid.key)}, k={vapid.public_text}".encode()


class _WebPushPage(Page):
    slice_size = 25
    success = (b":status", b"201")
    caveat = b"x-wns-status"

    def __init__(
        self,
        payload: Payload,
        devices: Sequence[WebPushSubscription],
        progress: Progress,
        authorization: Header,
        topic_key: bytes | None,
        now: Clock,
    ) -> None:
        super().__init__(len(devices), progress)
        self._devices, self._now = devices, now
        self._record = record_of(payload.encode())
        authority = devices[0].authority
        self._first = post_to(authority)
        self._rest = (
            authorization,
            (b"content-encoding", b"aes128gcm"),
            (b"content-length", b"%d" % (len(self._record) + OVERHEAD_BYTES)),
            (b"ttl", b"%d" % PUSH_TTL_SECONDS),
            (b"urgency", b"high"),
        )
        subject = f"{payload.tag} {payload.channel_type.lane} {authority}".encode()
        self._topics = None if topic_key is None else blake2b(subject, key=topic_key, digest_size=TOPIC_BYTES)

    def requests(self, indices: range) -> Iterator[Request]:
        devices = self._devices[indices.start : indices.stop]
        bodies = encrypt(self._record, [(device.p256dh, device.auth) for device in devices])
        for index, device, body in zip(indices, devices, bodies, strict=True):
            if body is None:
                self.outcomes[index] = _BAD_KEYS
                self.settle(1)
                continue
            path = device.path.encode()
            headers = [*self._first, (b":path", path), *self._rest]
            if self._topics is not None:
                topic = self._topics.copy()
                topic.update(path)
                headers.append(UnindexedHeader(b"topic", urlsafe_b64encode(topic.digest())))
            yield index, headers, body

    def read(self, index: int, reply: Reply) -> Outcome:
        return read_web_push(reply, self._now())

    def spoils_connection(self, reply: Reply, outcome: Outcome) -> bool:
        return wants_new_connection(reply)
