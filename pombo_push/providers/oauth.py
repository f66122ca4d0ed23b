"""Trades a service account's signature for an access token (RFC 7523).

firebase-admin holds the credentials and signs. The request itself is ours, because the library's blocks,
and knows nothing of our proxy and certificates.
"""

import asyncio
from dataclasses import asdict
from functools import cached_property
from typing import Annotated, Any
from urllib.parse import urlencode

import msgspec

from pombo_push.errors import Unavailable
from pombo_push.net.guard import Forbidden, Guard
from pombo_push.net.web import Egress, Reply, fetch
from pombo_push.providers.credentials import ServiceAccount
from pombo_push.providers.fcm_replies import read_oauth_failure
from pombo_push.providers.outcome import Outcome, Verdict
from pombo_push.providers.tokens import Clock, Token

SCOPE = "https://www.googleapis.com/auth/firebase.messaging"
ASSERTION_SECONDS = 3600
MAX_GRANT_BYTES = 16 * 1024
# As shares of a token's life, which is an hour.
RENEW_AFTER = 0.85
USE_UNTIL = 0.97


class _Grant(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"\A[!-~]+\Z")]
    expires_in: Annotated[float, msgspec.Meta(gt=0)] = 3600


class OAuth:
    def __init__(
        self, account: ServiceAccount, egress: Egress, guard: Guard, now: Clock, timeout: float
    ) -> None:
        self._account, self._egress, self._now, self._timeout = account, egress, now, timeout
        # The operator chose this host, so a proxy may resolve it.
        self._guard = None if egress.proxy_for(account.token_uri) else guard

    async def obtain(self) -> Token | Outcome:
        now = self._now()
        try:
            reply = await self._ask(await asyncio.to_thread(self._assertion, int(now)))
        except (Unavailable, Forbidden) as error:
            return Outcome(Verdict.RETRY, "oauth_unavailable", whole_service=True, answer=str(error))
        try:
            grant = msgspec.json.decode(reply.body, type=_Grant, strict=False)
        except (ValueError, RecursionError):
            # A broken grant may still hold a token, which must not end up in the outcome's words.
            return read_oauth_failure(reply._replace(body=b"") if reply.status < 300 else reply, now)
        header = b"authorization", f"Bearer {grant.access_token}".encode()
        return Token(header, now, now + RENEW_AFTER * grant.expires_in, now + USE_UNTIL * grant.expires_in)

    @cached_property
    def _signer(self) -> Any:
        from firebase_admin.credentials import Certificate

        return Certificate({"type": "service_account", **asdict(self._account)}).signer

    def _assertion(self, now: int) -> bytes:
        """Runs in a thread: loading the library and the key takes a good part of a second."""
        from google.auth import jwt

        claims = {
            "iss": self._account.client_email,
            "aud": self._account.token_uri,
            "scope": SCOPE,
            "iat": now,
            "exp": now + ASSERTION_SECONDS,
        }
        assertion: bytes = jwt.encode(self._signer, claims)  # type: ignore[no-untyped-call]
        return assertion

    async def _ask(self, assertion: bytes) -> Reply:
        form = {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": assertion}
        return await fetch(
            self._egress,
            "POST",
            self._account.token_uri,
            headers={"content-type": "application/x-www-form-urlencoded"},
            body=urlencode(form).encode(),
            timeout=self._timeout,
            max_bytes=MAX_GRANT_BYTES,
            guard=self._guard,
        )
