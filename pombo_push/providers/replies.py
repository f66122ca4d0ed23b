"""What the readers of all services' replies share. A reply is a stranger's text: only known words pass."""

import re
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import msgspec

from pombo_push.net.web import Reply
from pombo_push.providers.outcome import Verdict

MAX_RETRY_AFTER_SECONDS = 3600.0
MAX_ANSWER_CHARS = 300

Row = tuple[Verdict, str]
"""A verdict and its reason."""

_OBJECT = msgspec.json.Decoder(dict[str, Any])
_BY_STATUS: Mapping[int, Row] = {
    400: (Verdict.BUG, "bad_request"),
    401: (Verdict.CONFIG, "unauthorized"),
    403: (Verdict.CONFIG, "forbidden"),
    405: (Verdict.BUG, "method_not_allowed"),
    408: (Verdict.RETRY, "timeout"),
    413: (Verdict.BUG, "payload_too_large"),
    421: (Verdict.RETRY, "misdirected"),
    429: (Verdict.RETRY, "too_many_requests"),
    503: (Verdict.RETRY, "service_unavailable"),
}


def row_for_status(status: int) -> Row:
    """For a reply that says no more than its status. None of these removes a device."""
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if status >= 500:
        return Verdict.RETRY, "server_error"
    return (Verdict.SUSPECT, "redirect") if 300 <= status < 400 else (Verdict.BUG, "unexpected_status")


def rows_for_words(words: Mapping[Verdict, str]) -> dict[str, Row]:
    """A table by Apple's words, whose reasons are those words in snake case."""
    return {
        word: (verdict, re.sub(r"(?<=.)(?=[A-Z])", "_", word).lower())
        for verdict, text in words.items()
        for word in text.split()
    }


def json_fields(reply: Reply) -> dict[str, Any]:
    """The body's JSON object, or an empty one: proxies and front ends answer in HTML."""
    try:
        return _OBJECT.decode(reply.body)
    except (ValueError, RecursionError):
        return {}


def word(value: object) -> str:
    """A field that should be a string or a number, fit for looking up."""
    return str(value) if isinstance(value, str | int) else ""


def retry_after(reply: Reply, now: float, header: str = "retry-after") -> float | None:
    """The wait that the reply asks for, in seconds or as an HTTP date, clamped."""
    text = reply.headers.get(header, "").strip()
    try:
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
            seconds = float(text)
        elif date := parsedate_tz(text):
            seconds = mktime_tz(date) - now
        else:
            return None
    except (ValueError, OverflowError, IndexError):
        return None
    return min(max(seconds, 0.0), MAX_RETRY_AFTER_SECONDS)


def answer_of(reply: Reply, words: object = None) -> str:
    """The status and the service's words, on one short line with no control characters."""
    text = (word(words) or reply.body[:MAX_ANSWER_CHARS].decode(errors="replace"))[:MAX_ANSWER_CHARS]
    return f"{reply.status} {re.sub(r'[^!-~]+', ' ', text).strip()}".strip()
