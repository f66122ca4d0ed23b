"""Apple's push service for native apps, with token authentication."""

import asyncio
import importlib
from collections.abc import Iterator, Sequence
from types import ModuleType
from weakref import WeakKeyDictionary

import msgspec

from pombo_push.net.batch import Header, Request
from pombo_push.net.guard import Guard
from pombo_push.net.pool import Pool
from pombo_push.net.route import Route, Trust
from pombo_push.net.web import Reply
from pombo_push.protocol.messages import PUSH_TTL_SECONDS, Lane, Payload
from pombo_push.protocol.subscription import ApnsToken
from pombo_push.providers.apns_replies import read_apns, wants_new_connection
from pombo_push.providers.config import ApnsPushType, split_base_url
from pombo_push.providers.credentials import ApnsKey
from pombo_push.providers.outcome import Outcome
from pombo_push.providers.page import Progress, alike, post_to
from pombo_push.providers.tokens import Clock, Token, TokenKeeper, TokenPage

TOKEN_SECONDS = 45 * 60
"""Apple takes a token for an hour."""
TOKEN_CHANGE_FLOOR_SECONDS = 20 * 60
"""Apple refuses a connection's new token if its last came less than this long ago."""
UNPROVEN_CONNECTIONS = 4

# The app's service extension replaces the text, or hides a false positive.
_ALERT = {"alert": {"title": "Pombo", "body": "You may have a new message"}, "mutable-content": 1}
_FORMS: dict[ApnsPushType, tuple[bytes, object]] = {
    "alert": (b"10", _ALERT),
    "background": (b"5", {"content-available": 1}),
}


class Apns:
    def __init__(
        self, key: ApnsKey, url: str, push_type: ApnsPushType, pool: Pool, guard: Guard, now: Clock
    ) -> None:
        authority, prefix = split_base_url("APNS_URL", url)
        self._key, self._push_type, self._pool, self.now = key, push_type, pool, now
        self.first_headers, self.path = post_to(authority), f"{prefix}/3/device/"
        # Apple slows and then closes a connection that draws errors, and anyone can register a junk token.
        self._routes = {
            True: Route(authority, guard, Trust.FIXED, "apns", max_http1_requests=0),
            False: Route(authority, guard, Trust.FIXED, "apns unproven", UNPROVEN_CONNECTIONS, 0),
        }
        self.tokens = TokenKeeper(self._obtain, now)
        self._library: ModuleType | None = None
        self._shown: WeakKeyDictionary[object, tuple[Token, float]] = WeakKeyDictionary()

    async def send(
        self, payload: Payload, devices: Sequence[ApnsToken], progress: Progress, *, proven: bool
    ) -> list[Outcome]:
        token = await self.tokens.get()
        if isinstance(token, Outcome):
            return alike(token, len(devices), progress)
        page = _ApnsPage(self, devices, progress, token, *self._form(payload))
        await self._pool.send(self._routes[proven], page)
        return page.outcomes

    def may_show(self, connection: object, token: Token) -> bool:
        """Note the token that a connection is about to carry, unless the change would come too soon."""
        last, since = self._shown.get(connection, (None, 0.0))
        if token is not last:
            if last is not None and self.now() - since < TOKEN_CHANGE_FLOOR_SECONDS:
                return False
            self._shown[connection] = token, self.now()
        return True

    def _form(self, payload: Payload) -> tuple[Sequence[Header], bytes]:
        push_type = "background" if payload.channel_type.lane is Lane.KEYS else self._push_type
        priority, aps = _FORMS[push_type]
        headers = (
            (b"apns-topic", self._key.topic.encode()),
            (b"apns-push-type", push_type.encode()),
            (b"apns-priority", priority),
            (b"apns-expiration", b"%d" % (self.now() + PUSH_TTL_SECONDS)),
        )
        return headers, msgspec.json.encode({"aps": aps, **msgspec.to_builtins(payload)})

    async def _obtain(self) -> Token:
        """After the slow first import this never waits, so a token is renewed before its connection is."""
        if self._library is None:
            self._library = await asyncio.to_thread(importlib.import_module, "aioapns.connection")
        key, now = self._key, self.now()
        # A new provider signs a new token, which it dates by the system's clock.
        provider = self._library.JWTAuthorizationHeaderProvider(key.private_key, key.key_id, key.team_id)
        header = b"authorization", provider.get_header().encode()
        return Token(header, now, now + TOKEN_SECONDS, now + TOKEN_SECONDS)


class _ApnsPage(TokenPage):
    def __init__(
        self,
        apns: Apns,
        devices: Sequence[ApnsToken],
        progress: Progress,
        token: Token,
        headers: Sequence[Header],
        body: bytes,
    ) -> None:
        super().__init__(len(devices), progress, apns.tokens, token)
        self._apns, self._devices, self._headers, self._body = apns, devices, headers, body

    def suits(self, connection: object) -> bool:
        return self._apns.may_show(connection, self.token)

    def requests(self, indices: range) -> Iterator[Request]:
        headers = [*self._apns.first_headers, (b":path", b""), *self._headers, self.authorization(indices)]
        place, path = len(self._apns.first_headers), self._apns.path
        for index in indices:
            headers[place] = b":path", (path + self._devices[index].token).encode()
            yield index, headers, self._body

    def read(self, index: int, reply: Reply) -> Outcome:
        return self.after_renewal(index, read_apns(reply, self._apns.now()))

    def spoils_connection(self, reply: Reply, outcome: Outcome) -> bool:
        return wants_new_connection(outcome)
