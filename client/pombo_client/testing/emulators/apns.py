"""Apple's push service for native apps, with token authentication."""

import math
import re
import secrets
import uuid
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric import ec

from pombo_client.testing.emulators.flavours import APPLE_REASONS
from pombo_client.testing.emulators.records import Connection, Rejected, Request, Response, json_object
from pombo_client.testing.emulators.service import Clock, Device, Service
from pombo_client.testing.emulators.tls import Authority, pem_of
from pombo_client.testing.emulators.tokens import verified
from pombo_client.testing.emulators.wire import Wire

_PATH = "/3/device/"
_MAX_BODY_BYTES = 4096
_TOKEN_LIFE_SECONDS = 60 * 60
_TOKEN_FLOOR_SECONDS = 20 * 60
_SKEW_SECONDS = 60
_HEADER_RULES = {
    "apns-push-type": ("alert|background", "InvalidPushType"),
    "apns-priority": ("1|5|10", "BadPriority"),
    "apns-expiration": ("[0-9]{1,10}", "BadExpirationDate"),
    "apns-collapse-id": (".{1,64}", "BadCollapseId"),
    "apns-id": ("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "BadMessageId"),
}


@dataclass
class _Session:
    tokens: list[str] = field(default_factory=list)
    changed_at: float = -math.inf
    expired: bool = False
    errors: int = 0


class Apns(Service):
    """A connection has one stream until it has shown a valid token, and is useless after an expired one."""

    name = "APNs"
    alpn = ("h2",)
    max_streams = 1000
    max_errors = math.inf
    """A connection is sent GOAWAY after this many 4xx answers other than 410."""
    key_id = "KEY1234567"
    team_id = "TEAM123456"
    topic = "org.example.pombo"
    _repeated_header = "DuplicateHeaders"

    def __init__(self, authority: Authority, now: Clock) -> None:
        super().__init__(authority, now)
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.key = pem_of(self._key)
        """The text of the `.p8` file."""
        self.tokens: dict[str, int] = {}
        """Every well-signed provider token seen, and its `iat`."""
        self._revoked: set[str] = set()
        self._sessions: dict[Connection, _Session] = {}

    def device(self, token: str | None = None) -> Device:
        token = token or secrets.token_hex(32)
        return Device(self, token, {"apnsToken": token})

    def expire_tokens(self) -> None:
        """Answer `ExpiredProviderToken` to every token seen so far, whatever its age."""
        self._revoked.update(self.tokens)

    def _first_limit(self) -> int:
        return 1

    def _token_in(self, request: Request) -> str:
        return request.path.removeprefix(_PATH).lower()

    def _error(self, status: int, reason: str | int | None, message: str) -> Response:
        body: dict[str, object] = {"reason": reason or APPLE_REASONS.get(status, "BadDeviceToken")}
        if status == 410:
            body["timestamp"] = int(self.now() * 1000)
        return Response.of_json(status, body)

    def _respond(self, wire: Wire, request: Request, response: Response) -> None:
        session = self._sessions.setdefault(request.connection, _Session())
        session.expired |= b'"ExpiredProviderToken"' in response.body
        session.errors += 400 <= response.status < 500 and response.status != 410
        headers = {"apns-id": request.headers.get("apns-id") or str(uuid.uuid4()), **response.headers}
        super()._respond(wire, request, Response(response.status, headers, response.body))
        if session.errors >= self.max_errors:
            wire.go_away(0, b'{"reason":"TooManyRequests"}')

    def _accept(self, request: Request, device: Device | None) -> Response:
        if not request.path.startswith(_PATH):
            raise Rejected(404, "BadPath", f"the path does not start with {_PATH}")
        self._check_token(request)
        self._check_headers(request.headers)
        _check_payload(request)
        if device is None:
            reason = "MissingDeviceToken" if request.path == _PATH else "BadDeviceToken"
            raise Rejected(400, reason, "no device has this token")
        if device.gone_at is not None:
            request.rejection = "the app was uninstalled"
            return Response.of_json(410, {"reason": "Unregistered", "timestamp": int(device.gone_at * 1000)})
        device.deliver(request.body, request)
        return Response(200)

    def _check_token(self, request: Request) -> None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise Rejected(403, "MissingProviderToken", "authorization is not `bearer <JWT>`")
        age = request.at - self._issued_at(token)
        session = self._sessions.setdefault(request.connection, _Session())
        if age < -_SKEW_SECONDS:
            raise Rejected(403, "InvalidProviderToken", "the token's iat is in the future")
        if age > _TOKEN_LIFE_SECONDS or token in self._revoked:
            raise Rejected(403, "ExpiredProviderToken", "the token is over an hour old")
        if session.expired:
            raise Rejected(403, "ExpiredProviderToken", "this connection has carried an expired token")
        if not session.tokens:
            session.tokens.append(token)
            self._wires[request.connection].limit_streams(self.max_streams)
        elif token not in session.tokens:
            gap = min(request.at - session.changed_at, self.tokens[token] - self.tokens[session.tokens[-1]])
            if gap < _TOKEN_FLOOR_SECONDS:
                raise Rejected(429, "TooManyProviderTokenUpdates", "the token changed within 20 minutes")
            session.tokens.append(token)
            session.changed_at = request.at

    def _issued_at(self, token: str) -> int:
        if token not in self.tokens:
            try:
                header, claims = verified(token, self._key.public_key())
                if header.get("kid") != self.key_id or claims.get("iss") != self.team_id:
                    raise ValueError("its kid or iss is not ours")
                if not isinstance(claims.get("iat"), int | float):
                    raise ValueError("its iat is not a number")
            except ValueError as error:
                raise Rejected(403, "InvalidProviderToken", f"invalid JWT: {error}") from None
            self.tokens[token] = claims["iat"]
        return self.tokens[token]

    def _check_headers(self, headers: dict[str, str]) -> None:
        if "apns-topic" not in headers:
            raise Rejected(400, "MissingTopic", "apns-topic is missing")
        if headers["apns-topic"] != self.topic:
            raise Rejected(400, "TopicDisallowed", f"apns-topic is not {self.topic}")
        for name, (pattern, reason) in _HEADER_RULES.items():
            if name in headers and not re.fullmatch(pattern, headers[name]):
                raise Rejected(400, reason, f"{name} does not match {pattern}")
        if 0 < int(headers.get("apns-expiration", 0)) < self.now():
            raise Rejected(400, "BadExpirationDate", "apns-expiration is past: it is a date, not a duration")


def _check_payload(request: Request) -> None:
    if len(request.body) > _MAX_BODY_BYTES:
        raise Rejected(413, "PayloadTooLarge", f"the body is over {_MAX_BODY_BYTES} bytes")
    aps = (json_object(request.body) or {}).get("aps")
    if not isinstance(aps, dict):
        raise Rejected(400, "PayloadEmpty", "the body is not a JSON object with aps")
    # Apple may accept these and then drop them, which a test would never notice.
    if request.headers.get("apns-push-type") == "background":
        if aps != {"content-available": 1}:
            raise Rejected(400, "InvalidPushType", "a background push has only content-available: 1 in aps")
        if request.headers.get("apns-priority") != "5":
            raise Rejected(400, "BadPriority", "a background push has priority 5")
    elif request.headers.get("apns-push-type") == "alert" and not aps.keys() & {"alert", "badge", "sound"}:
        raise Rejected(400, "InvalidPushType", "an alert push has no alert, badge or sound in aps")
