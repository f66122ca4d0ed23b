"""Google's token endpoint, and the one service account that it knows."""

import secrets
import time
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl

from cryptography.hazmat.primitives.asymmetric import rsa

from pombo_client.testing.emulators.records import Rejected, Request, Response
from pombo_client.testing.emulators.service import Clock, Device, Service
from pombo_client.testing.emulators.tls import Authority, pem_of
from pombo_client.testing.emulators.tokens import verified

_GOOGLE_AUDIENCE = "https://oauth2.googleapis.com/token"
_SCOPES = {f"https://www.googleapis.com/auth/{name}" for name in ("firebase.messaging", "cloud-platform")}
_MAX_ASSERTION_SECONDS = 3600
_SKEW_SECONDS = 300


class OAuth(Service):
    name = "Google's token endpoint"
    project_id = "pombo-test"
    client_email = "relay@pombo-test.iam.gserviceaccount.com"
    expires_in = 3599

    def __init__(self, authority: Authority, now: Clock) -> None:
        super().__init__(authority, now)
        self.tokens: dict[str, float] = {}
        """Every access token issued, and when it expires."""

    @cached_property
    def _key(self) -> rsa.RSAPrivateKey:
        # It guards nothing, and Google's 2048 bits can take half a second to make.
        return rsa.generate_private_key(65537, 1024)

    @property
    def service_account(self) -> dict[str, str]:
        """The JSON file that Firebase's console would give."""
        return {
            "type": "service_account",
            "project_id": self.project_id,
            "private_key_id": "0" * 40,
            "private_key": pem_of(self._key),
            "client_email": self.client_email,
            "client_id": "1" * 21,
            "token_uri": f"{self.url}/token",
        }

    def revoke_tokens(self) -> None:
        self.tokens = dict.fromkeys(self.tokens, 0)

    def _token_in(self, request: Request) -> str:
        return ""

    def _error(self, status: int, reason: str | int | None, message: str) -> Response:
        usual = "internal_failure" if status >= 500 else "invalid_grant"
        return Response.of_json(status, {"error": reason or usual, "error_description": message})

    def _accept(self, request: Request, device: Device | None) -> Response:
        if request.path != "/token":
            raise Rejected(404, "invalid_request", "the path is not /token")
        if not request.headers.get("content-type", "").startswith("application/x-www-form-urlencoded"):
            raise Rejected(400, "invalid_request", "the body is not a form")
        form = dict(parse_qsl(request.body.decode("latin-1")))
        if form.get("grant_type") != "urn:ietf:params:oauth:grant-type:jwt-bearer":
            raise Rejected(400, "unsupported_grant_type", "grant_type is not the JWT bearer grant")
        try:
            self._check_claims(verified(form.get("assertion", ""), self._key.public_key())[1])
        except ValueError as error:
            raise Rejected(400, "invalid_grant", f"Invalid JWT: {error}") from None
        token = "ya29." + secrets.token_urlsafe(96)
        self.tokens[token] = self.now() + self.expires_in
        return Response.of_json(
            200, {"access_token": token, "expires_in": self.expires_in, "token_type": "Bearer"}
        )

    def _check_claims(self, claims: dict[str, Any]) -> None:
        if claims.get("iss") != self.client_email:
            raise ValueError("iss is not the account's client_email")
        # Google's own library names Google's URL, whatever the account's token_uri says.
        if claims.get("aud") not in (f"{self.url}/token", _GOOGLE_AUDIENCE):
            raise ValueError("aud is not the token URL")
        if not _SCOPES & set(str(claims.get("scope")).split()):
            raise Rejected(400, "invalid_scope", "the scope does not cover Firebase messaging")
        issued, expires = claims.get("iat"), claims.get("exp")
        if not (type(issued) is int and type(expires) is int and expires - issued <= _MAX_ASSERTION_SECONDS):
            raise ValueError("iat and exp are not whole numbers at most an hour apart")
        # That library also signs by the real clock, which a test cannot move.
        if not any(issued - _SKEW_SECONDS <= now < expires for now in (self.now(), time.time())):
            raise ValueError("it has expired, or is not valid yet")
