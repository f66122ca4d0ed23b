"""The last hour of a relay's counts, so that the status page has charts as soon as it opens."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from pombo_push.providers.outcome import Verdict
from pombo_push.relay.activity import LATENCY_BOUNDS, Activity

POINTS = 60
STEP_SECONDS = 5
SPANS = (5, 15, 60)
"""In minutes. Each makes `POINTS` points of a whole number of steps."""


class _Reading(NamedTuple):
    """Counts since the start."""

    number: int
    time: float
    messages: Counter[str]
    verdicts: Counter[Verdict]
    latency_counts: tuple[int, ...]


class History:
    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self._readings = deque([self._read(0)], maxlen=max(SPANS) * 60 // STEP_SECONDS + 1)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(STEP_SECONDS)
            self.step()

    def step(self) -> None:
        self._readings.append(self._read(self._readings[-1].number + 1))

    def report(self, minutes: int) -> dict[str, Any]:
        """The sum over the span, and its points, oldest first. The last point is still filling."""
        stride = minutes * 60 // (POINTS * STEP_SECONDS)
        # Chosen by their numbers, so that a point keeps its value while it moves across the chart.
        edges = [reading for reading in self._readings if reading.number % stride == 0][-POINTS:]
        edges.append(self._read(-1))
        return {
            "minutes": minutes,
            "pointSeconds": stride * STEP_SECONDS,
            "sum": _between(edges[0], edges[-1]),
            "points": [_between(start, end) for start, end in pairwise(edges)],
        }

    def _read(self, number: int) -> _Reading:
        messages, latency_counts = self._activity.messages.copy(), tuple(self._activity.latency_counts)
        return _Reading(number, time.time(), messages, verdicts_of(self._activity), latency_counts)


def verdicts_of(activity: Activity, only: str | None = None) -> Counter[Verdict]:
    """Of every service's pushes, or one's."""
    verdicts = Counter[Verdict]()
    for (service, verdict, _), count in activity.pushes.items():
        if only in (None, service):
            verdicts[verdict] += count
    return verdicts


def push_counts(verdicts: Counter[Verdict]) -> dict[str, int]:
    """A device that is gone is part of normal life, and no failure."""
    accepted, gone = verdicts[Verdict.OK], verdicts[Verdict.DELETE]
    return {"accepted": accepted, "gone": gone, "failed": verdicts.total() - accepted - gone}


def _between(start: _Reading, end: _Reading) -> dict[str, Any]:
    counts = [after - before for before, after in zip(start.latency_counts, end.latency_counts, strict=True)]
    return {
        "start": start.time,
        "messages": end.messages - start.messages,
        **push_counts(end.verdicts - start.verdicts),
        "p50": _quantile(counts, 0.5),
        "p95": _quantile(counts, 0.95),
    }


def _quantile(counts: Sequence[int], share: float) -> float | None:
    """As Prometheus estimates it: linear within a bucket, and at most the last bound."""
    if not (rank := share * sum(counts)):
        return None
    for count, (lower, upper) in zip(counts, pairwise((0, *LATENCY_BOUNDS)), strict=False):
        if rank <= count:
            return round(lower + (upper - lower) * rank / count, 4)
        rank -= count
    return LATENCY_BOUNDS[-1]
