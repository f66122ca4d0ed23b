"""The one place that turns a verdict into retry, suspend or remove. No I/O, no clock, no randomness."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pombo_push.protocol.messages import PUSH_TTL_SECONDS
from pombo_push.providers.outcome import ACCEPTED, Outcome, Verdict
from pombo_push.store.records import STANDING, Device, day_of, good_standing
from pombo_push.store.schedule import Settlement

MAX_ATTEMPTS = 12
"""With the delays below, a device is tried for under the hour that FCM allows."""
FIRST_DELAY = 1.0
LONGEST_DELAY = 600.0
SUSPENSIONS = (300, 3600, 6 * 3600, 24 * 3600)
"""After each strike; one more removes the device. Chrome has refused good endpoints for a whole day."""
BREAKER_DEVICES = 20
LONGEST_PAUSE = 30.0

_REAUTHED = 16
"""Added to a device's attempts once it has had its one resend with a new token."""
_RECENT_PUSHES = 1000
_FRESH_NEWS_SECONDS = 60


class Moment(NamedTuple):
    now: float
    woken: float
    """When the fan-out began."""
    jitter: float
    """From 0 to 1. One value serves a page, so that its retries stay one batch."""
    pace: float = 1
    """Multiplies back-off and pauses. Only tests change it."""


@dataclass
class Origin:
    """What we know of one push service's origin: whether it works, and its breaker."""

    last_accepted: float = 0
    accepted: float = 0
    suspected: float = 0
    failing: set[bytes] = field(default_factory=set)
    """Devices that used to work, and have met a passing fault since the last success."""
    pause: float = 0
    paused_until: float = 0

    def note_success(self, pushes: int, now: float) -> None:
        self.last_accepted, self.pause = now, 0
        self.accepted += pushes
        self.failing.clear()
        self.fade()

    def fade(self) -> None:
        if self.accepted + self.suspected > _RECENT_PUSHES:
            self.accepted, self.suspected = self.accepted / 2, self.suspected / 2

    def trip(self, moment: Moment, at_least: float) -> None:
        # The pages that were under way all report the same fault; it lengthens the pause once.
        if moment.now >= self.paused_until:
            self.pause = min(max(2 * self.pause, FIRST_DELAY), LONGEST_PAUSE)
        self.paused_until = max(self.paused_until, moment.now + max(self.pause, at_least) * moment.pace)


@dataclass
class Reaction(Settlement):
    """A settlement, and what it means for the counts and for health."""

    successes: int = 0
    failures: Counter[tuple[Verdict, str]] = field(default_factory=Counter)
    notes: Counter[str] = field(default_factory=Counter)
    problem: str | None = None


def hold_back(
    devices: Sequence[Device], origin: Origin, moment: Moment, reaction: Reaction
) -> Sequence[Device]:
    """The devices to push to now. The others stay owed until their origin or suspension lets them."""
    if moment.now < origin.paused_until:
        delay = _after_pause(origin, moment)
        for device in devices:
            _owe(device, delay, device.attempts, moment, reaction)
        return ()
    ready = []
    for device in devices:
        if device.has_strikes and (wait := device.history.suspended_until - moment.now) > 0:
            _owe(device, wait, device.attempts, moment, reaction)
        else:
            ready.append(device)
    return ready


def react(
    devices: Sequence[Device], outcomes: Sequence[Outcome], origin: Origin, moment: Moment, reaction: Reaction
) -> None:
    """Decide on the outcomes of one page's pushes to one origin."""
    up_to_date = good_standing(day_of(moment.now))
    failed = []
    for device, outcome in zip(devices, outcomes, strict=True):
        if outcome is not ACCEPTED:
            failed.append((device, outcome))
        elif device.record[STANDING] != up_to_date:
            reaction.accepted.append(device)
    reaction.successes = len(devices) - len(failed)
    if reaction.successes:
        origin.note_success(reaction.successes, moment.now)
    _watch_origin(failed, origin, moment, reaction)
    for device, outcome in failed:
        _fail(device, outcome, origin, moment, reaction)


def _fail(device: Device, outcome: Outcome, origin: Origin, moment: Moment, reaction: Reaction) -> None:
    verdict = _verdict(device, outcome, moment)
    reaction.failures[verdict, outcome.reason] += 1
    if verdict is Verdict.DELETE:
        reaction.removals.append((device, outcome.gone_at_ms))
        reaction.notes["gone"] += 1
    elif verdict is Verdict.SUSPECT:
        _suspect(device, outcome, origin, moment, reaction)
    elif verdict is Verdict.RETRY:
        _retry(device, outcome, origin, moment, reaction)
    elif verdict is Verdict.REAUTH:
        _owe(device, 0, device.attempts | _REAUTHED, moment, reaction)
    elif verdict is Verdict.CONFIG or not reaction.successes:
        reaction.problem = outcome.reason


def _verdict(device: Device, outcome: Outcome, moment: Moment) -> Verdict:
    if outcome.verdict is Verdict.REAUTH and device.attempts & _REAUTHED:
        return Verdict.CONFIG
    if outcome.verdict is Verdict.DELETE and outcome.gone_at_ms is not None:
        # The device may have registered again since APNs saw it go. We know that only to the day, and
        # exactly for the last minutes (which the store checks), so a doubtful case must keep failing first.
        gone_at = outcome.gone_at_ms / 1000
        if moment.woken - gone_at > _FRESH_NEWS_SECONDS and day_of(gone_at) <= device.history.refreshed:
            return Verdict.SUSPECT
    return outcome.verdict


def _watch_origin(
    failed: Sequence[tuple[Device, Outcome]], origin: Origin, moment: Moment, reaction: Reaction
) -> None:
    for device, outcome in failed:
        if outcome.verdict is Verdict.SUSPECT:
            origin.suspected += 1
        if outcome.verdict is not Verdict.RETRY:
            continue
        if outcome.whole_service and (outcome.retry_after or not reaction.successes):
            origin.trip(moment, outcome.retry_after or 0)
        # Anyone can register junk, so only devices that have worked can say that a service is failing.
        elif device.proven and not reaction.successes:
            if len(origin.failing) < BREAKER_DEVICES:
                origin.failing.add(device.id)
            if len(origin.failing) == BREAKER_DEVICES:
                origin.trip(moment, 0)
    origin.fade()


def _suspect(device: Device, outcome: Outcome, origin: Origin, moment: Moment, reaction: Reaction) -> None:
    history, now = device.history, int(moment.now)
    others_succeed = reaction.successes or (
        history.strikes and origin.last_accepted > history.suspended_until
    )
    if not others_succeed or origin.suspected > origin.accepted:
        reaction.problem = outcome.reason
        if not history.strikes:
            # No suspension: this only notes the time, so that a later success elsewhere can count.
            reaction.strikes.append((device, history._replace(strikes=1, suspended_until=now)))
    elif history.strikes >= len(SUSPENSIONS):
        reaction.removals.append((device, None))
        reaction.notes["retired"] += 1
    else:
        until = now + SUSPENSIONS[history.strikes]
        reaction.strikes.append(
            (device, history._replace(strikes=history.strikes + 1, suspended_until=until))
        )
        reaction.notes["suspended"] += 1


def _retry(device: Device, outcome: Outcome, origin: Origin, moment: Moment, reaction: Reaction) -> None:
    if outcome.whole_service and moment.now < origin.paused_until:
        # An outage uses up none of the device's attempts.
        _owe(device, _after_pause(origin, moment), device.attempts, moment, reaction)
    elif (made := device.attempts % _REAUTHED + 1) >= MAX_ATTEMPTS:
        reaction.notes["gave_up"] += 1
    else:
        backoff = min(FIRST_DELAY * 2 ** (made - 1), LONGEST_DELAY)
        delay = max(backoff * (1 + moment.jitter) / 2, (outcome.retry_after or 0) * (1 + moment.jitter / 10))
        _owe(device, delay * moment.pace, device.attempts + 1, moment, reaction)


def _after_pause(origin: Origin, moment: Moment) -> float:
    """Spreads the return of an outage's pushes over a tenth of its length."""
    spread = min(max(origin.pause * moment.pace, (moment.now - moment.woken) / 10), LONGEST_DELAY)
    return origin.paused_until - moment.now + spread * moment.jitter


def _owe(device: Device, delay: float, attempts: int, moment: Moment, reaction: Reaction) -> None:
    if moment.now + delay - moment.woken < PUSH_TTL_SECONDS:
        reaction.retries.append((device, delay, attempts))
    else:
        reaction.notes["gave_up"] += 1
