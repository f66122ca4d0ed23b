"""Reads the replies of APNs."""

from pombo_push.net.web import Reply
from pombo_push.providers.outcome import ACCEPTED, Outcome, Verdict
from pombo_push.providers.replies import (
    answer_of,
    json_fields,
    retry_after,
    row_for_status,
    rows_for_words,
    word,
)

_REASONS = rows_for_words(
    {
        Verdict.SUSPECT: "BadDeviceToken DeviceTokenNotForTopic",
        Verdict.REAUTH: "ExpiredProviderToken",
        Verdict.CONFIG: """
            BadTopic MissingTopic TopicDisallowed UnrelatedKeyIdInToken InvalidProviderToken
            MissingProviderToken BadEnvironmentKeyIdInToken BadCertificate BadCertificateEnvironment Forbidden
        """,
        Verdict.BUG: """
            BadCollapseId BadExpirationDate BadMessageId BadPriority DuplicateHeaders InvalidPushType
            MissingDeviceToken PayloadEmpty BadPath MethodNotAllowed PayloadTooLarge
        """,
        Verdict.RETRY: """
            IdleTimeout TooManyRequests TooManyProviderTokenUpdates InternalServerError ServiceUnavailable
            Shutdown
        """,
    }
)
_GONE = rows_for_words({Verdict.DELETE: "Unregistered ExpiredToken"})
_RECONNECTS = ("idle_timeout", "unrelated_key_id_in_token", "shutdown")


def read_apns(reply: Reply, now: float) -> Outcome:
    if reply.status < 300:
        return ACCEPTED
    fields = json_fields(reply)
    reason, answer = word(fields.get("reason")), answer_of(reply, fields.get("reason"))
    if reply.status == 410:  # Only this means gone: here a 404 is a wrong path.
        when = fields.get("timestamp")
        gone_at_ms = when if type(when) is int and 0 < when < 2**53 else None
        return Outcome(*_GONE.get(reason, _GONE["Unregistered"]), gone_at_ms=gone_at_ms, answer=answer)
    verdict, reason = _REASONS.get(reason) or row_for_status(reply.status)
    return Outcome(
        verdict, reason, retry_after(reply, now) if verdict is Verdict.RETRY else None, answer=answer
    )


def wants_new_connection(outcome: Outcome) -> bool:
    """A connection that has carried an expired token stays unusable, even with a new one."""
    return outcome.verdict is Verdict.REAUTH or outcome.reason in _RECONNECTS
