"""What this relay has done since it started: counts, recent events, and each service's health.

Everything here is a number or one of our own fixed words, so all of it may be shown and logged.
"""

import logging
import time
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from pombo_push.protocol.refusal import Reason
from pombo_push.providers.outcome import Verdict

LATENCY_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0)
_EVENTS_PER_NAME = 200
"""Kept by name, so that a flood of one kind does not push out the others."""
_LOG_PAUSE_SECONDS = 60

# The Node relay's names, which its operators' scripts match on.
_REFUSAL_EVENTS = {
    Reason.BAD_PROOF: "invalid_pow",
    Reason.WRONG_EPOCH: "invalid_pow",
    Reason.DUPLICATE: "pow_replay",
    Reason.NOT_SEALED: "registration_dropped_plaintext",
    Reason.BAD_ENVELOPE: "sealed_open_error",
    Reason.CANNOT_OPEN: "sealed_open_error",
    Reason.BAD_SUBSCRIPTION: "registration_error",
    Reason.ENDPOINT_NOT_ALLOWED: "registration_error",
    Reason.FULL: "registration_error",
    Reason.FLOODED: "registration_error",
    Reason.STALE: "registration_warning",
}

log = logging.getLogger(__name__)


class Event(NamedTuple):
    order: int
    time: float
    name: str
    details: str | None


@dataclass
class ServiceHealth:
    last_accepted: float | None = None
    last_failed: float | None = None
    last_reason: str | None = None
    problem: str | None = None
    """Why the operator must act. It stands until the service accepts a push."""
    paused_until: float = 0


class Activity:
    def __init__(self) -> None:
        self.started = time.time()
        self.last_message: float | None = None
        self.messages: Counter[str] = Counter()
        """By outcome: `wake`, `registration`, `unregistration`, or the reason for refusing."""
        self.wakes: Counter[str] = Counter()
        """Accepted wakes: `fan_out`, `merged` or `no_devices`."""
        self.pushes: Counter[tuple[str, Verdict, str]] = Counter()
        """By service, verdict and reason."""
        self.devices: Counter[str] = Counter()
        """What we did to devices: `gone`, `retired`, `expired`, `suspended`, `gave_up`, `damaged`."""
        self.services: defaultdict[str, ServiceHealth] = defaultdict(ServiceHealth)
        self.latency_counts = [0] * (len(LATENCY_BOUNDS) + 1)
        self.latency_sum = 0.0
        self.longest_stall = 0.0
        """The longest that the event loop was held in the last minute or two."""
        self._warned: dict[tuple[object, ...], float] = {}
        self._order = count()
        self._events: defaultdict[str, deque[Event]] = defaultdict(lambda: deque(maxlen=_EVENTS_PER_NAME))

    def event(self, name: str, details: str | None = None) -> None:
        self._events[name].append(Event(next(self._order), time.time(), name, details))

    def events(self, limit: int) -> list[Event]:
        """Newest first."""
        return sorted((event for kept in self._events.values() for event in kept), reverse=True)[:limit]

    def warn(self, message: str, **words: str) -> None:
        """Log, but the same line at most once a minute."""
        key, now = (message, *words.values()), time.monotonic()
        if key not in self._warned or now - self._warned[key] > _LOG_PAUSE_SECONDS:
            self._warned[key] = now
            log.warning(message, extra={"fields": words})

    def refused(self, reason: Reason, explanation: str | None = None) -> None:
        self.messages[reason] += 1
        details = f"{reason}: {explanation}" if explanation else reason.value
        self.event(_REFUSAL_EVENTS.get(reason, "handler_error"), details)
        if reason is Reason.FULL:
            self.warn("registrations are being refused: MAX_REGISTRATIONS is reached, or Redis is away")
        elif reason is Reason.FLOODED:
            self.warn("registrations are being dropped: more arrive than one core can open")

    def accepted(self, service: str, pushes: int, latency: float) -> None:
        self.pushes[service, Verdict.OK, "accepted"] += pushes
        self.latency_counts[bisect_left(LATENCY_BOUNDS, latency)] += pushes
        self.latency_sum += latency * pushes
        health = self.services[service]
        health.last_accepted, health.problem, health.paused_until = time.time(), None, 0

    def failed(self, service: str, verdict: Verdict, reason: str, pushes: int) -> None:
        self.pushes[service, verdict, reason] += pushes
        if verdict is Verdict.DELETE:
            self.event("fcm_token_removed" if service == "fcm" else "token_expired", f"{service}: {reason}")
            return
        health = self.services[service]
        health.last_failed, health.last_reason = time.time(), reason
        self.event("fcm_send_error" if service == "fcm" else "push_error", f"{service}: {verdict}: {reason}")
        self.warn("pushes failed", service=service, verdict=verdict.value, reason=reason)

    def problems(self) -> dict[str, str]:
        return {service: health.problem for service, health in self.services.items() if health.problem}
