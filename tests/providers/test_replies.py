"""Every documented reply, and the verdict and reason that it must get."""

import json
import re
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pombo_push.net.batch import Fault
from pombo_push.net.web import Reply
from pombo_push.providers.apns_replies import read_apns
from pombo_push.providers.fcm_replies import read_fcm, read_oauth_failure
from pombo_push.providers.outcome import ACCEPTED, Verdict
from pombo_push.providers.replies import retry_after
from pombo_push.providers.webpush_replies import read_web_push
from tests.support import ROOT

NOW = 1_800_000_000
DOCUMENTED = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "providers.md").read_text()))


def reply(status, body=b"", **headers):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return Reply(status, {name.replace("_", "-"): value for name, value in headers.items()}, data)


def apple(status, reason, **more):
    return reply(status, {"reason": reason, **more})


def mozilla(status, errno, message="", **headers):
    return reply(status, {"code": status, "errno": errno, "error": "", "message": message}, **headers)


def ntfy(code):
    return reply(code // 100, {"code": code, "http": code // 100, "error": "limit reached"})


def wns(status, state="dropped", **headers):
    return reply(status, x_wns_status=state, x_wns_error_description="words", **headers)


def fcm(status, code=None, message="", detail=None, **headers):
    details = [detail] if detail else []  # FCM's own detail need not come first.
    if code:
        details.append({"@type": "type.googleapis.com/google.firebase.fcm.v1.FcmError", "errorCode": code})
    return reply(status, {"error": {"code": status, "message": message, "details": details}}, **headers)


def bad_field(name):
    return {"@type": "type.googleapis.com/google.rpc.BadRequest", "fieldViolations": [{"field": name}]}


def quota(subject):
    return {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"subject": subject}]}


def apple_rows(*rows):
    """Apple's reasons keep their names, in snake case."""
    return [
        (apple(status, name.title().replace("_", "")), f"{verdict} {name}")
        for status, verdict, names in rows
        for name in names.split()
    ]


WEB_PUSH = [
    *((reply(status), "ok accepted") for status in (200, 201, 202, 204)),
    (reply(301, location="https://example.org"), "suspect redirect"),
    (reply(400), "bug bad_request"),
    (reply(401), "config vapid_refused"),
    (reply(403, b"<html>Forbidden</html>"), "config vapid_refused"),
    (reply(404), "delete not_found"),
    (reply(410), "delete gone"),
    (reply(413), "bug payload_too_large"),
    (reply(418), "bug unexpected_status"),
    (reply(429, retry_after="7"), "retry too_many_requests 7"),
    (reply(500), "retry server_error"),
    (reply(502, b"<html>", retry_after="3"), "retry server_error 3"),
    *apple_rows(
        (400, "bug", "bad_ttl bad_urgency bad_web_push_request bad_web_push_topic"),
        (400, "retry", "idle_timeout"),
        (400, "config", "bad_authorization_header bad_vapid_public_key"),
        (403, "config", "bad_jwt_token bad_authorization_header bad_vapid_public_key"),
        (405, "bug", "method_not_allowed"),
        (413, "bug", "payload_too_large"),
        (429, "retry", "too_many_requests"),
        (500, "retry", "internal_server_error"),
        (503, "retry", "service_unavailable shutdown"),
    ),
    (apple(400, "VapidPkHashMismatch"), "suspect vapid_key_mismatch"),
    (apple(404, "BadPath"), "delete not_found"),
    (apple(410, "Unregistered"), "delete gone"),
    (reply(403, b"aud does not match the endpoint's origin"), "config vapid_refused"),
    (reply(403, b"invalid JWT provided"), "config vapid_refused"),
    (
        reply(403, b"the credentials do not correspond to those used to subscribe"),
        "suspect vapid_key_mismatch",
    ),
    (reply(403, b"invalid push subscription endpoint"), "suspect invalid_endpoint"),
    (mozilla(400, 110), "bug bad_encryption"),
    (mozilla(400, 111), "bug bad_ttl"),
    (mozilla(400, 113), "bug bad_topic"),
    (mozilla(400, 114), "bug bad_ttl"),
    *((mozilla(400, errno), "bug bad_request") for errno in (101, 108, 112)),
    (mozilla(401, 109, "Invalid audience"), "config vapid_refused"),
    (mozilla(401, 109, "VAPID public key mismatch"), "suspect vapid_key_mismatch"),
    (mozilla(404, 102), "delete not_found"),
    *((mozilla(410, errno), "delete gone") for errno in (103, 105, 106)),
    (mozilla(413, 104), "bug payload_too_large"),
    (mozilla(500, 999), "retry server_error"),
    (mozilla(502, 901), "retry server_error"),
    (mozilla(503, 201, retry_after="120"), "retry service_unavailable 120"),
    (mozilla(503, 202), "retry service_unavailable"),
    (wns(201, "received"), "ok accepted"),
    (wns(200, "dropped"), "suspect dropped"),
    (wns(200, "channelthrottled", x_wns_continue_after="30"), "retry throttled 30"),
    (wns(400), "bug bad_request"),
    (wns(401), "config vapid_refused"),
    (wns(403), "suspect access_denied"),
    (wns(404), "delete not_found"),
    (wns(405), "bug method_not_allowed"),
    (wns(406, x_wns_continue_after="60"), "retry throttled 60"),
    (wns(410), "delete gone"),
    (wns(413), "bug payload_too_large"),
    (wns(500), "retry server_error"),
    (wns(503), "retry service_unavailable"),
    (ntfy(40301), "suspect access_denied"),
    (ntfy(42901), "retry too_many_requests 60"),
    (ntfy(42908), "retry too_many_requests 3600"),
    (ntfy(50701), "suspect no_subscriber"),
]
FCM = [
    (reply(200, {"name": "projects/p/messages/1"}), "ok accepted"),
    (fcm(400, "INVALID_ARGUMENT", "The registration token is not valid"), "suspect invalid_token"),
    (fcm(400, "INVALID_ARGUMENT", detail=bad_field("message.token")), "suspect invalid_token"),
    (fcm(400, detail=bad_field("message.fid")), "suspect invalid_token"),
    (fcm(400, "INVALID_ARGUMENT", "Message is too large"), "bug invalid_argument"),
    (fcm(400, "INVALID_ARGUMENT", detail=bad_field("message.android.ttl")), "bug invalid_argument"),
    (fcm(401), "reauth unauthenticated"),
    (fcm(401, "THIRD_PARTY_AUTH_ERROR"), "config third_party_auth_error"),
    (fcm(403, "SENDER_ID_MISMATCH"), "suspect sender_id_mismatch"),
    (fcm(403), "config permission_denied"),
    (fcm(404, "UNREGISTERED", detail=bad_field("other")), "delete unregistered"),
    (fcm(404), "config project_not_found"),
    (reply(404, b"<html>UNREGISTERED</html>"), "config project_not_found"),
    (reply(410), "bug unexpected_status"),
    (fcm(429, "QUOTA_EXCEEDED"), "retry quota_exceeded 60"),
    (fcm(429, "QUOTA_EXCEEDED", retry_after="1"), "retry quota_exceeded 10"),
    (fcm(429, "QUOTA_EXCEEDED", "in this project", quota("device:1")), "retry quota_exceeded 60"),
    (fcm(429, "QUOTA_EXCEEDED", detail=quota("project:1")), "retry project_quota_exceeded 60 whole"),
    (fcm(500, "INTERNAL"), "retry server_error 10"),
    (reply(502, b"<html>"), "retry server_error 10"),
    (fcm(503, "UNAVAILABLE", retry_after="30"), "retry service_unavailable 30"),
]
OAUTH = [
    (reply(400, {"error": "invalid_grant"}), "config oauth_invalid_grant whole"),
    (reply(401, {"error": "a stranger's words"}), "config oauth_refused whole"),
    (reply(400, {"error": "internal_failure"}), "retry oauth_unavailable whole"),
    (reply(503, b"<html>", retry_after="5"), "retry oauth_unavailable 5 whole"),
    (reply(429), "retry oauth_unavailable whole"),
]
APNS = [
    (reply(200), "ok accepted"),
    *apple_rows(
        (400, "suspect", "bad_device_token device_token_not_for_topic"),
        (400, "config", "bad_topic missing_topic topic_disallowed"),
        (400, "bug", "bad_collapse_id bad_expiration_date bad_message_id bad_priority duplicate_headers"),
        (400, "bug", "invalid_push_type missing_device_token payload_empty"),
        (400, "retry", "idle_timeout"),
        (403, "reauth", "expired_provider_token"),
        (403, "config", "unrelated_key_id_in_token invalid_provider_token missing_provider_token forbidden"),
        (403, "config", "bad_environment_key_id_in_token bad_certificate bad_certificate_environment"),
        (404, "bug", "bad_path"),
        (405, "bug", "method_not_allowed"),
        (410, "delete", "unregistered expired_token"),
        (413, "bug", "payload_too_large"),
        (429, "retry", "too_many_requests too_many_provider_token_updates"),
        (500, "retry", "internal_server_error"),
        (503, "retry", "service_unavailable shutdown"),
    ),
    (reply(404), "bug unexpected_status"),
    (apple(400, "Unregistered"), "bug bad_request"),
    (apple(403, "SomethingNew"), "config forbidden"),
]
TABLES = {read_web_push: WEB_PUSH, read_fcm: FCM, read_oauth_failure: OAUTH, read_apns: APNS}


@pytest.mark.parametrize(
    ("read", "given_reply", "expected"), [(read, *row) for read, rows in TABLES.items() for row in rows]
)
def test_reply(read, given_reply, expected):
    outcome = read(given_reply, NOW)
    wait = outcome.retry_after and f"{outcome.retry_after:g}"
    assert (
        " ".join(filter(None, (outcome.verdict, outcome.reason, wait, outcome.whole_service and "whole")))
        == expected
    )
    assert (outcome is ACCEPTED) == (outcome.verdict is Verdict.OK)
    assert outcome.reason in DOCUMENTED


def test_every_fault_is_documented():
    assert set(Fault) <= DOCUMENTED


@pytest.mark.parametrize(("stamp", "expected"), [(NOW * 1000, NOW * 1000), ("soon", None), (-1, None)])
def test_apns_says_when_a_token_died(stamp, expected):
    assert read_apns(apple(410, "Unregistered", timestamp=stamp), NOW).gone_at_ms == expected


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        (" 120 ", 120),
        ("0.5", 0.5),
        ("9" * 400, 3600),
        (formatdate(NOW + 90, usegmt=True), 90),
        (formatdate(NOW - 90, usegmt=True), 0),
        *((text, None) for text in ("", "-5", "nan", "soon", "Fri, 31 Dec 99999999999 23:59:59 GMT")),
    ],
)
def test_retry_after(text, seconds):
    assert retry_after(reply(429, retry_after=text), NOW) == seconds


KEYS = st.sampled_from(
    [*("error", "details", "@type", "errorCode", "message", "reason", "errno"), *("code", "timestamp")]
)
JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=8) | st.just("google.firebase.fcm.v1.FcmError"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(st.integers(200, 999), JSON | st.binary() | st.just(b'{"a":' * 1500), st.text())
def test_any_reply_gets_a_reason_of_ours_and_only_a_404_or_410_removes(status, body, wait):
    for read in TABLES:
        outcome = read(reply(status, body, retry_after=wait), NOW)
        assert outcome.reason in DOCUMENTED
        assert outcome.verdict is not Verdict.DELETE or status in (404, 410)
        assert 0 <= (outcome.retry_after or 0) <= 3600
        assert outcome.answer.isprintable()
