"""Reads the replies of FCM's HTTP v1 API, and of Google's token endpoint."""

import re
from collections.abc import Mapping
from typing import Any

from pombo_push.net.web import Reply
from pombo_push.providers.outcome import ACCEPTED, Outcome, Verdict
from pombo_push.providers.replies import Row, answer_of, json_fields, retry_after, row_for_status, word

RETRY_FLOOR_SECONDS = 10.0
"""Google may block a sender that retries sooner."""
QUOTA_WAIT_SECONDS = 60.0

_CODES: Mapping[tuple[int, str], Row] = {
    (400, "INVALID_ARGUMENT"): (Verdict.BUG, "invalid_argument"),
    (401, "THIRD_PARTY_AUTH_ERROR"): (Verdict.CONFIG, "third_party_auth_error"),
    (403, "SENDER_ID_MISMATCH"): (Verdict.SUSPECT, "sender_id_mismatch"),
    (404, "UNREGISTERED"): (Verdict.DELETE, "unregistered"),
}
_STATUSES: Mapping[int, Row] = {
    401: (Verdict.REAUTH, "unauthenticated"),
    403: (Verdict.CONFIG, "permission_denied"),
    404: (Verdict.CONFIG, "project_not_found"),
    429: (Verdict.RETRY, "quota_exceeded"),
}
_TARGET_FIELDS = ("message.token", "message.fid")
_NAMES_TARGET = re.compile(r"registration token|installation id|\bfid\b", re.IGNORECASE)
_OAUTH_PASSING = ("internal_failure", "server_error", "temporarily_unavailable")


def read_fcm(reply: Reply, now: float) -> Outcome:
    if reply.status < 300:
        return ACCEPTED
    error = json_fields(reply).get("error")
    error = error if isinstance(error, dict) else {}
    code = next((word(detail.get("errorCode")) for detail in _details(error, "fcm.v1.FcmError")), "")
    if reply.status == 400 and _blames_target(error):
        verdict, reason = Verdict.SUSPECT, "invalid_token"
    else:
        row = _CODES.get((reply.status, code)) or _STATUSES.get(reply.status)
        verdict, reason = row or row_for_status(reply.status)
    answer = answer_of(reply, error.get("message"))
    if verdict is not Verdict.RETRY:
        return Outcome(verdict, reason, answer=answer)
    over_quota = reply.status == 429
    wait = max(retry_after(reply, now) or (QUOTA_WAIT_SECONDS if over_quota else 0), RETRY_FLOOR_SECONDS)
    if over_quota and _blames_project(error):
        return Outcome(verdict, "project_quota_exceeded", wait, whole_service=True, answer=answer)
    return Outcome(verdict, reason, wait, answer=answer)


def read_oauth_failure(reply: Reply, now: float) -> Outcome:
    """For a reply that holds no token. No registration has a part in it."""
    fields = json_fields(reply)
    error, answer = word(fields.get("error")), answer_of(reply, fields.get("error_description"))
    if error in _OAUTH_PASSING or reply.status < 300 or row_for_status(reply.status)[0] is Verdict.RETRY:
        return Outcome(Verdict.RETRY, "oauth_unavailable", retry_after(reply, now), True, answer=answer)
    reason = "oauth_invalid_grant" if error == "invalid_grant" else "oauth_refused"
    return Outcome(Verdict.CONFIG, reason, whole_service=True, answer=answer)


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _details(error: Mapping[str, Any], kind: str) -> list[dict[str, Any]]:
    return [detail for detail in _objects(error.get("details")) if word(detail.get("@type")).endswith(kind)]


def _blames_target(error: Mapping[str, Any]) -> bool:
    """Google gives the same code for a junk token and for a message that is too large."""
    fields = [
        violation.get("field")
        for detail in _details(error, "BadRequest")
        for violation in _objects(detail.get("fieldViolations"))
    ]
    return any(field in _TARGET_FIELDS for field in fields) or bool(
        _NAMES_TARGET.search(word(error.get("message")))
    )


def _blames_project(error: Mapping[str, Any]) -> bool:
    """Anyone can exhaust one device's quota, so a reply in doubt is taken to mean that."""
    texts = [word(error.get("message"))] + [
        word(violation.get(name))
        for detail in _details(error, "QuotaFailure")
        for violation in _objects(detail.get("violations"))
        for name in ("subject", "description")
    ]
    text = " ".join(texts).lower()
    return "project" in text and "device" not in text
