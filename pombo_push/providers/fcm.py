"""Firebase Cloud Messaging, HTTP v1."""

import asyncio
import importlib
from collections.abc import Iterator, Sequence

import msgspec

from pombo_push.net.batch import Header, Request
from pombo_push.net.guard import Guard
from pombo_push.net.pool import Pool
from pombo_push.net.route import Route, Trust
from pombo_push.net.web import Reply
from pombo_push.protocol.messages import PUSH_TTL_SECONDS, Payload
from pombo_push.protocol.subscription import FcmInstallation, FcmToken
from pombo_push.providers.config import split_base_url
from pombo_push.providers.credentials import ServiceAccount
from pombo_push.providers.fcm_replies import read_fcm
from pombo_push.providers.oauth import OAuth
from pombo_push.providers.outcome import Outcome
from pombo_push.providers.page import Progress, alike, post_to
from pombo_push.providers.tokens import Clock, Token, TokenKeeper, TokenPage

FcmDevice = FcmToken | FcmInstallation

_OPENINGS = {FcmToken: '{"message":{"token":"', FcmInstallation: '{"message":{"fid":"'}


class Fcm:
    def __init__(self, account: ServiceAccount, url: str, pool: Pool, guard: Guard, now: Clock) -> None:
        authority, prefix = split_base_url("FCM_URL", url)
        self._pool, self._now = pool, now
        self._route = Route(authority, guard, Trust.FIXED, "fcm")
        self._oauth = OAuth(account, pool.egress, guard, now, pool.limits.timeout)
        self.tokens = TokenKeeper(self._obtain, now)
        self._headers = (
            *post_to(authority),
            (b":path", f"{prefix}/v1/projects/{account.project_id}/messages:send".encode()),
            (b"content-type", b"application/json"),
        )

    async def send(
        self,
        payload: Payload,
        devices: Sequence[FcmDevice],
        progress: Progress,
        *,
        validate_only: bool = False,
    ) -> list[Outcome]:
        token = await self.tokens.get()
        if isinstance(token, Outcome):
            return alike(token, len(devices), progress)
        ending = _message_ending(payload) + (',"validate_only":true}' if validate_only else "}")
        page = _FcmPage(devices, progress, self.tokens, token, self._headers, ending, self._now)
        await self._pool.send(self._route, page)
        return page.outcomes

    async def _obtain(self) -> Token | Outcome:
        # Every push waits for the first token, so this is where the slow import can leave the loop alone.
        await asyncio.to_thread(importlib.import_module, "firebase_admin.messaging")
        return await self._oauth.obtain()


def _message_ending(payload: Payload) -> str:
    """The message's JSON after its target's value: data only, and with no collapse key."""
    from firebase_admin import messaging

    message = messaging.Message(
        data={name: str(value) for name, value in msgspec.to_builtins(payload).items()},
        android=messaging.AndroidConfig(priority="high", ttl=PUSH_TTL_SECONDS),
        topic="placeholder",  # The encoder insists on a target.
    )
    fields = msgspec.json.decode(str(message))
    del fields["topic"]
    return '",' + msgspec.json.encode(fields).decode().removeprefix("{")


class _FcmPage(TokenPage):
    def __init__(
        self,
        devices: Sequence[FcmDevice],
        progress: Progress,
        keeper: TokenKeeper,
        token: Token,
        headers: Sequence[Header],
        ending: str,
        now: Clock,
    ) -> None:
        super().__init__(len(devices), progress, keeper, token)
        self._devices, self._headers, self._ending, self._now = devices, headers, ending, now

    def requests(self, indices: range) -> Iterator[Request]:
        headers = (*self._headers, self.authorization(indices))
        for index in indices:
            device = self._devices[index]
            # A token's alphabet is checked at registration, and needs no escaping.
            yield index, headers, f"{_OPENINGS[type(device)]}{device.token}{self._ending}".encode()

    def read(self, index: int, reply: Reply) -> Outcome:
        return self.after_renewal(index, read_fcm(reply, self._now()))
