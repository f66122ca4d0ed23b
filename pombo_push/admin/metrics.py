"""Prometheus metrics, read from the relay's own counts when asked for. No label holds a tag or a peer."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import accumulate
from time import time

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from pombo_push.admin.view import View
from pombo_push.errors import PomboError
from pombo_push.protocol.refusal import Reason
from pombo_push.providers.outcome import Verdict
from pombo_push.relay.activity import LATENCY_BOUNDS, Activity
from pombo_push.relay.writer import ACCEPTED_OUTCOMES
from pombo_push.store.records import FAMILIES
from pombo_push.store.schedule import Backlog

_PREFIX = "pombo_push_"


class _Snapshot(Collector):
    def __init__(self, metrics: Iterable[Metric]) -> None:
        self._metrics = list(metrics)

    def collect(self) -> list[Metric]:
        return self._metrics


async def render(view: View) -> bytes:
    metrics = [*_counters(view.activity), *_services(view.activity), *_state(view)]
    if not view.writer.problem:
        with suppress(PomboError):
            metrics += _backlog(await view.store.schedule.backlog(), view.settings.max_registrations)
    registry = CollectorRegistry()
    registry.register(_Snapshot(metrics))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


def _gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(_PREFIX + name, text, value=value)


def _counter(name: str, text: str, label: str, counts: Mapping[str, int], known: Iterable[str]) -> Metric:
    """Known labels start at zero, since `rate()` cannot see a series's first step."""
    family = CounterMetricFamily(_PREFIX + name, text, labels=[label])
    for value, count in {**dict.fromkeys(known, 0), **counts}.items():
        family.add_metric([value], count)
    return family


def _counters(activity: Activity) -> Iterator[Metric]:
    outcomes = (*ACCEPTED_OUTCOMES, *Reason)
    yield _counter(
        "messages", "Messages from the stream, by outcome.", "outcome", activity.messages, outcomes
    )
    results = ("fan_out", "merged", "no_devices")
    yield _counter("wakes", "Accepted wakes, by what they led to.", "result", activity.wakes, results)
    changes = ("gone", "retired", "expired", "suspended", "gave_up", "damaged")
    yield _counter(
        "devices", "Devices removed, suspended or passed over.", "change", activity.devices, changes
    )
    bounds = [*map(str, LATENCY_BOUNDS), "+Inf"]
    yield HistogramMetricFamily(
        _PREFIX + "wake_to_push_seconds",
        "From a wake's arrival to a service accepting its push, merging and retries included.",
        buckets=list(zip(bounds, accumulate(activity.latency_counts), strict=True)),
        sum_value=activity.latency_sum,
    )


def _services(activity: Activity) -> Iterator[Metric]:
    pushes = CounterMetricFamily(
        _PREFIX + "pushes", "Pushes by the reply's verdict.", labels=["service", "verdict"]
    )
    failures = CounterMetricFamily(
        _PREFIX + "push_failures", "Failed pushes by reason.", labels=["service", "reason"]
    )
    by_verdict = {(service, verdict): 0 for service in FAMILIES for verdict in Verdict}
    by_reason: dict[tuple[str, str], int] = {}
    for (service, verdict, reason), count in activity.pushes.items():
        by_verdict[service, verdict] += count
        if verdict is not Verdict.OK:
            by_reason[service, reason] = by_reason.get((service, reason), 0) + count
    for family, counts in ((pushes, by_verdict), (failures, by_reason)):
        for labels, count in counts.items():
            family.add_metric(labels, count)
        yield family

    problem = GaugeMetricFamily(
        _PREFIX + "service_problem",
        "1 while a service refuses us for the operator's fault.",
        labels=["service", "reason"],
    )
    for service, reason in activity.problems().items():
        problem.add_metric([service, reason], 1)
    paused = GaugeMetricFamily(
        _PREFIX + "service_paused", "1 while a service's breaker is open.", labels=["service"]
    )
    for service, health in activity.services.items():
        paused.add_metric([service], health.paused_until > time())
    yield from (problem, paused)


def _state(view: View) -> Iterator[Metric]:
    activity, peer = view.activity, view.peer.status()
    silence = time() - (activity.last_message or activity.started)
    yield _gauge("ready", "1 if /readyz answers 200.", view.why_not_ready() is None)
    yield _gauge("redis_up", "1 if Redis takes our writes.", view.writer.problem is None)
    yield _gauge("stream_problems", "Faults of the push stream on chain.", len(view.stream_problems))
    yield _gauge("streamr_unreachable", "1 if STREAMR_PUBLIC_URL does not lead here.", peer.unreachable)
    yield _gauge("streamr_neighbours", "Peers that pass us the stream's messages.", peer.neighbours)
    yield _gauge("streamr_connections", "Open connections to Streamr peers.", peer.connections)
    yield _gauge("last_message_age_seconds", "Since the last message, or the start.", silence)
    yield _gauge("held_registrations", "Registrations that wait for Redis.", view.writer.held_rows)
    yield _gauge("pushes_under_way", "Pushes that wait for a reply.", view.dispatcher.pushes_under_way)
    yield _gauge("longest_stall_seconds", "The event loop's longest delay of late.", activity.longest_stall)


def _backlog(backlog: Backlog, capacity: int) -> Iterator[Metric]:
    yield _gauge("backlog_age_seconds", "Age of the oldest wake whose fan-out has not begun.", backlog.age)
    yield _gauge("backlog_jobs", "Fan-outs to one service that have not begun.", backlog.pending)
    yield _gauge("running_jobs", "Fan-outs to one service under way, on all relays.", backlog.running)
    yield _gauge("retries_owed", "Devices that wait for a retry.", backlog.retries)
    yield _gauge("relays", "Relays alive on this Redis.", backlog.relays)
    yield _gauge("registrations", "Registrations stored.", backlog.registrations)
    yield _gauge("max_registrations", "MAX_REGISTRATIONS.", capacity)
