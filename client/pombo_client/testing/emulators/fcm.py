"""Firebase Cloud Messaging, HTTP v1."""

import json
import re
import secrets
from typing import Any

from pombo_client.testing.emulators.oauth import OAuth
from pombo_client.testing.emulators.records import Rejected, Request, Response, json_object
from pombo_client.testing.emulators.service import Clock, Device, Service
from pombo_client.testing.emulators.tls import Authority

BAD_TOKEN = "The registration token is not a valid FCM registration token"
"""Google's words for a junk token: `device.fail(400, message=BAD_TOKEN)`."""

_MAX_DATA_BYTES = 4096
_MAX_TTL_SECONDS = 2_419_200
_TARGETS = {"token", "fid", "topic", "condition"}
_MESSAGE_FIELDS = _TARGETS | {"name", "data", "notification", "android", "apns", "webpush", "fcm_options"}
_ANDROID_FIELDS = {"priority", "ttl", "collapse_key", "data", "notification", "restricted_package_name"}
_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}
_USUAL_CODES = {400: "INVALID_ARGUMENT", 404: "UNREGISTERED", 429: "QUOTA_EXCEEDED"}
_BARE = ("UNAUTHENTICATED", "PERMISSION_DENIED", "NOT_FOUND")


class Fcm(Service):
    """As a scripted reason, UNAUTHENTICATED, PERMISSION_DENIED or NOT_FOUND gives no FCM error code."""

    name = "FCM"

    def __init__(self, authority: Authority, now: Clock, oauth: OAuth) -> None:
        super().__init__(authority, now)
        self._oauth = oauth

    def device(self, token: str | None = None, *, installation: bool = False) -> Device:
        """An Android app, known by its registration token or by its installation id."""
        if installation:
            token = token or secrets.token_urlsafe(16)
            return Device(self, token, {"fcmInstallationId": token})
        token = token or f"{secrets.token_urlsafe(16)}:APA91b{secrets.token_urlsafe(84)}"
        return Device(self, token, {"fcmToken": token})

    def _token_in(self, request: Request) -> str:
        message = (json_object(request.body) or {}).get("message")
        return str(message.get("token") or message.get("fid")) if isinstance(message, dict) else ""

    def _error(self, status: int, reason: str | int | None, message: str) -> Response:
        name = _STATUSES.get(status, "UNKNOWN")
        code = reason or _USUAL_CODES.get(status, name)
        details: list[object] = []
        if message == BAD_TOKEN:
            violations = [{"field": "message.token", "description": "Invalid registration token"}]
            details.append(
                {"@type": "type.googleapis.com/google.rpc.BadRequest", "fieldViolations": violations}
            )
        if code not in _BARE:
            details.append(
                {"@type": "type.googleapis.com/google.firebase.fcm.v1.FcmError", "errorCode": code}
            )
        error = {"code": status, "message": message or name, "status": name}
        return Response.of_json(status, {"error": {**error, "details": details} if details else error})

    def _accept(self, request: Request, device: Device | None) -> Response:
        self._check_access(request)
        body = _object(json_object(request.body), "the body", {"message", "validate_only", "validateOnly"})
        message = _object(body.get("message"), "message", _MESSAGE_FIELDS)
        if len(targets := _TARGETS & message.keys()) != 1:
            raise _invalid("the message does not have exactly one target")
        _check_android(_object(message.get("android", {}), "message.android", _ANDROID_FIELDS))
        _check_data(data := message.get("data", {}))
        if targets <= {"token", "fid"}:
            if device is None or ("fid" in targets) != ("fcmInstallationId" in device.subscription):
                raise _invalid(BAD_TOKEN)
            if device.gone_at is not None:
                raise Rejected(404, "UNREGISTERED", "Requested entity was not found.")
            if not (body.get("validate_only") or body.get("validateOnly")):
                device.deliver(json.dumps(data).encode(), request)
        name = f"projects/{self._oauth.project_id}/messages/{len(self.requests)}"
        return Response.of_json(200, {"name": name})

    def _check_access(self, request: Request) -> None:
        route = re.fullmatch(r"/v1/projects/([^/]+)/messages:send", request.path)
        if route is None:
            raise Rejected(404, "NOT_FOUND", "the path is not /v1/projects/<id>/messages:send")
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or self._oauth.tokens.get(token, 0) <= request.at:
            raise Rejected(401, "UNAUTHENTICATED", "the access token is missing, unknown or expired")
        if route[1] != self._oauth.project_id:
            raise Rejected(403, "PERMISSION_DENIED", "the service account belongs to another project")
        if not request.headers.get("content-type", "").startswith("application/json"):
            raise _invalid("Content-Type is not application/json")


def _invalid(message: str) -> Rejected:
    return Rejected(400, "INVALID_ARGUMENT", message)


def _object(value: object, name: str, fields: set[str]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _invalid(f"{name} is not a JSON object")
    if unknown := value.keys() - fields:
        raise _invalid(f"{name} has the unknown field {min(unknown)!r}")
    return value


def _check_android(android: dict[str, Any]) -> None:
    if android.get("priority", "normal") not in ("normal", "high", "NORMAL", "HIGH"):
        raise _invalid("android.priority is neither normal nor high")
    ttl = str(android.get("ttl", "0s"))
    if not re.fullmatch(r"[0-9]+(\.[0-9]{1,9})?s", ttl) or float(ttl[:-1]) > _MAX_TTL_SECONDS:
        raise _invalid(f"android.ttl is not a string from 0s to {_MAX_TTL_SECONDS}s")


def _check_data(data: object) -> None:
    if not isinstance(data, dict) or not all(isinstance(value, str) for value in data.values()):
        raise _invalid("a value in data is not a string")
    if any(key in ("from", "message_type") or key.startswith(("google", "gcm")) for key in data):
        raise _invalid("data has a reserved key")
    if sum(len((key + value).encode(errors="replace")) for key, value in data.items()) > _MAX_DATA_BYTES:
        raise _invalid(f"the message is too big: data is over {_MAX_DATA_BYTES} bytes")
