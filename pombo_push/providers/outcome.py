"""What became of one push. Providers read replies into these; only the relay acts on them."""

from enum import StrEnum

import msgspec


class Verdict(StrEnum):
    OK = "ok"
    """Accepted by the service, which says nothing about delivery."""
    DELETE = "delete"
    """The service says that the device is gone."""
    SUSPECT = "suspect"
    """The device's fault if others on the service succeed, else the operator's."""
    RETRY = "retry"
    """A passing fault."""
    REAUTH = "reauth"
    """Our token was stale. The provider has dropped it, so the next push carries a new one."""
    CONFIG = "config"
    """The operator's fault."""
    BUG = "bug"
    """Our request was wrong."""


class Outcome(msgspec.Struct, frozen=True):
    verdict: Verdict
    reason: str
    """From a fixed vocabulary of ours, so it is safe in logs and as a metric label."""
    retry_after: float | None = None
    """The least wait in seconds: the service's `Retry-After`, clamped, or its documented floor."""
    whole_service: bool = False
    """The fault concerns every device at this origin, and no registration can have caused it."""
    gone_at_ms: int | None = None
    """When APNs learnt that the token was dead."""
    answer: str = ""
    """The service's own status and words. A stranger's text: for `doctor` only, never for a log."""


ACCEPTED = Outcome(Verdict.OK, "accepted")
"""The one outcome of every accepted push, so that the hot path compares by identity."""
