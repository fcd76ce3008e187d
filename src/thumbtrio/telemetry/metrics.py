"""The reference worker's metrics, and the same view of the orchestrator's consumer."""

from collections.abc import Iterable, Iterator, Mapping

import trio
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from thumbtrio.consumer import Statistics
from thumbtrio.consumer.reconnect import Reason
from thumbtrio.pipeline.observer import Observer, Report, Result, Stage
from thumbtrio.telemetry import Monitor

_OUTCOMES = {Result.FAILED: "permanent_failure", Result.WILL_RETRY: "retryable_failure"}
_OUTCOME_NAMES = ("success", *_OUTCOMES.values())
# The last two never occur here, but dashboards expect them.
_CLASSES = (*(stage.value for stage in Stage), "unsupported_processor", "source_missing")
_TIMED_FAILURES = (Stage.DECODE, Stage.ENCODE, Stage.UPLOAD, Stage.ASSOCIATE)
_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_NACK_REASONS = ("retryable_failure", "early_redelivery")
_CAUSES = tuple(reason.value for reason in Reason if reason is not Reason.SHUTDOWN)


class Metrics(Observer):
    """Every label is present from zero. A role's metrics appear only where its consumer runs."""

    def __init__(self, monitor: Monitor) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._monitor = monitor
        self._outcomes = _counter("worker_outcomes", "Jobs ended.", "outcome", _OUTCOME_NAMES)
        self._failures = _counter("worker_failures", "Jobs failed.", "class", _CLASSES)
        self._sweeps = _counter("orchestrator_sweeps", "Sweeps ended.", "outcome", _OUTCOME_NAMES)
        self._orphans = Counter(
            "thumbnail_worker_orphaned_blobs",
            "Thumbnails written, whose association was refused for good.",
            registry=None,
        )
        self._durations = Histogram(
            "thumbnail_worker_conversion_duration_seconds",
            "From taking a job to its end, for those that got as far as decoding.",
            buckets=_BUCKETS,
            registry=None,
        )
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def job_ended(self, report: Report) -> None:
        self._outcomes.labels(_OUTCOMES.get(report.result, "success")).inc()
        if report.stage:
            self._failures.labels(report.stage.value).inc()
        if report.result is Result.GENERATED or report.stage in _TIMED_FAILURES:
            self._durations.observe(report.seconds)
        if report.stage is Stage.ASSOCIATE and report.result is Result.FAILED:
            self._orphans.inc()

    def sweep_ended(self, report: Report) -> None:
        self._sweeps.labels(_OUTCOMES.get(report.result, "success")).inc()

    def collect(self) -> Iterator[Metric]:
        for consumer in self._monitor.consumers or ():
            role = "worker" if "-worker-" in consumer.queue_id else "orchestrator"
            of_worker = [self._outcomes, self._failures, self._durations, self._orphans]
            for metric in of_worker if role == "worker" else [self._sweeps]:
                yield from metric.collect()
            yield from _consumer_metrics(f"thumbnail_{role}_", consumer.statistics())


def _counter(name: str, meaning: str, label: str, values: Iterable[str]) -> Counter:
    counter = Counter(f"thumbnail_{name}", meaning, [label], registry=None)
    for value in values:
        counter.labels(value)
    return counter


def _consumer_metrics(prefix: str, statistics: Statistics) -> Iterator[Metric]:
    def gauge(name: str, meaning: str, value: float) -> Metric:
        return GaugeMetricFamily(prefix + name, meaning, value)

    def counter(name: str, meaning: str, value: float) -> Metric:
        return CounterMetricFamily(prefix + name, meaning, value)

    def counters(
        name: str, meaning: str, label: str, values: Iterable[str], counts: Mapping[str, int]
    ) -> Metric:
        family = CounterMetricFamily(prefix + name, meaning, labels=[label])
        for value in values:
            family.add_metric([value], counts[value])
        return family

    totals, ends = statistics.totals, statistics.totals.session_ends
    yield gauge("stream_open", "1 while attached.", statistics.connected_at is not None)
    yield gauge("failed_connections", "Failed attempts in a row.", totals.failed_connections)
    yield gauge("unacknowledged_deliveries", "In flight or held.", statistics.unacknowledged)
    yield gauge("held_nacks", "Failed deliveries that await their delay.", statistics.held_nacks)
    if totals.last_delivery_at is not None:
        silence = trio.current_time() - totals.last_delivery_at
        yield gauge("last_delivery_age_seconds", "Time since the last delivery.", silence)
    yield counter("deliveries", "Deliveries received.", totals.deliveries)
    yield counter("skipped_deliveries", "Deliveries that needed no work.", totals.skipped)
    yield counters("nacks", "Deliveries handed back.", "reason", _NACK_REASONS, totals.nacks)
    yield counters("session_ends", "Streams ended.", "cause", _CAUSES, ends)
    yield counter("stream_recycles", "Streams recycled.", ends[Reason.RECYCLE.value])
    yield counter(
        "stream_token_reconnects",
        "Streams reopened with a new token.",
        ends[Reason.TOKEN_EXPIRING.value] + ends[Reason.UNAUTHENTICATED.value],
    )
