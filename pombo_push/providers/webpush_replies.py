"""Reads the replies of Web Push services.

A service is known by how it answers, not by its host, since anyone may run autopush or ntfy.
"""

import re
from collections.abc import Mapping
from typing import Any

from pombo_push.net.web import Reply
from pombo_push.providers.outcome import ACCEPTED, Outcome, Verdict
from pombo_push.providers.replies import (
    Row,
    answer_of,
    json_fields,
    retry_after,
    row_for_status,
    rows_for_words,
    word,
)

NTFY_WAIT_SECONDS = 60.0
"""ntfy sends no `Retry-After`, and refills one request in five seconds."""
NTFY_DAILY_WAIT_SECONDS = 3600.0

_GONE: Mapping[int, Row] = {404: (Verdict.DELETE, "not_found"), 410: (Verdict.DELETE, "gone")}
_KEY_MISMATCH: Row = Verdict.SUSPECT, "vapid_key_mismatch"
_THROTTLED: Row = Verdict.RETRY, "throttled"

_APPLE = {
    **rows_for_words(
        {
            Verdict.BUG: "BadTtl BadUrgency BadWebPushRequest BadWebPushTopic",
            Verdict.CONFIG: "BadJwtToken BadAuthorizationHeader BadVapidPublicKey",
            Verdict.RETRY: "IdleTimeout TooManyRequests InternalServerError ServiceUnavailable Shutdown",
        }
    ),
    "VapidPkHashMismatch": _KEY_MISMATCH,
}
_APPLE_RECONNECTS = ("IdleTimeout", "InternalServerError", "ServiceUnavailable", "Shutdown")

_MOZILLA: Mapping[str, Row] = {
    "110": (Verdict.BUG, "bad_encryption"),
    "111": (Verdict.BUG, "bad_ttl"),
    "113": (Verdict.BUG, "bad_topic"),
    "114": (Verdict.BUG, "bad_ttl"),
}
_NTFY: Mapping[str, Row] = {"40301": (Verdict.SUSPECT, "access_denied")}
_NTFY_WAITS = {"42901": NTFY_WAIT_SECONDS, "42908": NTFY_DAILY_WAIT_SECONDS}
_WNS_STATES: Mapping[str, Row] = {"channelthrottled": _THROTTLED, "dropped": (Verdict.SUSPECT, "dropped")}
_WNS_STATUSES: Mapping[int, Row] = {403: (Verdict.SUSPECT, "access_denied")}
_STATUSES: Mapping[int, Row] = {
    406: _THROTTLED,  # Microsoft's spelling of 429.
    507: (Verdict.SUSPECT, "no_subscriber"),  # ntfy's, chosen so that senders do not delete.
}

# Google and Mozilla tell a 401 or 403 that concerns one subscription from a bad token only in prose.
_BAD_CLAIM = re.compile(rb"\b(aud|audience|exp|sub|signature)\b", re.IGNORECASE)
_OTHER_KEY = re.compile(rb"mismatch|not (correspond|match)|not the one", re.IGNORECASE)
_BAD_ENDPOINT = re.compile(rb"endpoint", re.IGNORECASE)


def read_web_push(reply: Reply, now: float) -> Outcome:
    if reply.status < 300:
        fields, row = {}, _WNS_STATES.get(reply.headers.get("x-wns-status", "").lower())
        if row is None:
            return ACCEPTED
    else:
        fields = json_fields(reply)
        row = _row(reply, fields)
    wait = None
    if row[0] is Verdict.RETRY:
        wait = (
            retry_after(reply, now)
            or retry_after(reply, now, "x-wns-continue-after")
            or _NTFY_WAITS.get(word(fields.get("code")))
        )
    return Outcome(*row, wait, answer=answer_of(reply, reply.headers.get("x-wns-error-description")))


def wants_new_connection(reply: Reply) -> bool:
    """Only Apple's do. Mozilla's 503 can be one device's, which must not cost the others their connection."""
    return reply.status >= 400 and word(json_fields(reply).get("reason")) in _APPLE_RECONNECTS


def _row(reply: Reply, fields: Mapping[str, Any]) -> Row:
    from_wns = any(name.startswith("x-wns-") for name in reply.headers)
    return (
        _GONE.get(reply.status)
        or _APPLE.get(word(fields.get("reason")))
        or _MOZILLA.get(word(fields.get("errno")))
        or _NTFY.get(word(fields.get("code")))
        or (_WNS_STATUSES.get(reply.status) if from_wns else None)
        or (_refusal(reply.body) if reply.status in (401, 403) else None)
        or _STATUSES.get(reply.status)
        or row_for_status(reply.status)
    )


def _refusal(body: bytes) -> Row:
    if not _BAD_CLAIM.search(body):
        if _OTHER_KEY.search(body):
            return _KEY_MISMATCH
        if _BAD_ENDPOINT.search(body):
            return Verdict.SUSPECT, "invalid_endpoint"
    return Verdict.CONFIG, "vapid_refused"
