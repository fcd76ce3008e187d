"""Exports spans and metrics to an OpenTelemetry collector, over gRPC.

The exporters are Trio tasks on our own channels. A collector that is down costs only its data.
"""

import logging
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from itertools import pairwise
from typing import Any

import trio
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from prometheus_client import Metric

from thumbtrio import __version__
from thumbtrio.core.errors import ServiceError
from thumbtrio.rpc.channel import Channel, Channels
from thumbtrio.rpc.messages import Method
from thumbtrio.runtime.tasks import open_service_nursery
from thumbtrio.telemetry.settings import TelemetrySettings
from thumbtrio.telemetry.traces import Telemetry

log = logging.getLogger(__name__)

_COLLECTOR = "/opentelemetry.proto.collector"
_EXPORT_SPANS: Method[Any, bytes] = Method(
    f"{_COLLECTOR}.trace.v1.TraceService/Export", bytes, bytes
)
_EXPORT_METRICS: Method[Any, bytes] = Method(
    f"{_COLLECTOR}.metrics.v1.MetricsService/Export", bytes, bytes
)
_BATCH, _BACKLOG = 512, 8192
_FLUSH_GRACE = 2
_CUMULATIVE = {"aggregation_temporality": "AGGREGATION_TEMPORALITY_CUMULATIVE"}


@asynccontextmanager
async def exporting(
    telemetry: Telemetry, settings: TelemetrySettings, service: str, channels: Channels
) -> AsyncIterator[None]:
    """Export while the block lasts, and once more after it. Give `channels` no credentials."""
    resource = Resource.create(
        {"service.name": service, "service.namespace": "omniverse", "service.version": __version__}
    )
    exporters: list[_Exporter] = []
    if collector := settings.trace_collector:
        spans = _Spans(channels.to(collector), settings.trace_interval)
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        provider.add_span_processor(spans)
        telemetry.tracer = provider.get_tracer("thumbtrio")
        exporters.append(spans.exporter)
    if collector := settings.metric_collector:
        channel, began = channels.to(collector), time.time_ns()

        async def send_metrics() -> None:
            await channel.call(_EXPORT_METRICS, _metrics_request(telemetry, resource, began))

        exporters.append(_Exporter("metrics", send_metrics, settings.metric_interval))
    async with open_service_nursery() as services:
        for exporter in exporters:
            services.start_soon(exporter.run)
        yield
        with trio.move_on_after(_FLUSH_GRACE):
            async with trio.open_nursery() as flushing:
                for exporter in exporters:
                    flushing.start_soon(exporter.export)


class _Exporter:
    def __init__(self, what: str, send: Callable[[], Awaitable[None]], interval: float) -> None:
        self._what, self._send, self._interval = what, send, interval
        self._sending = trio.Lock()
        self._failing = False
        self._pause = trio.CancelScope()

    async def run(self) -> None:
        while True:
            with trio.move_on_after(self._interval) as self._pause:
                await trio.sleep_forever()
            await self.export()

    def export_soon(self) -> None:
        self._pause.cancel()

    async def export(self) -> None:
        try:
            async with self._sending:
                await self._send()
            self._failing = False
        except ServiceError as error:
            if not self._failing:
                log.warning("[OTLP] Cannot export %s: %s", self._what, error)
            self._failing = True


class _Spans(SpanProcessor):
    def __init__(self, channel: Channel, interval: float) -> None:
        self._channel = channel
        self._ended: deque[ReadableSpan] = deque(maxlen=_BACKLOG)
        self.exporter = _Exporter("spans", self._send, interval)

    def on_end(self, span: ReadableSpan) -> None:
        self._ended.append(span)
        if len(self._ended) >= _BATCH:
            self.exporter.export_soon()

    async def _send(self) -> None:
        for _ in range(0, len(self._ended), _BATCH):
            batch = [self._ended.popleft() for _ in range(min(_BATCH, len(self._ended)))]
            await self._channel.call(_EXPORT_SPANS, encode_spans(batch))


def _metrics_request(telemetry: Telemetry, resource: Resource, began: int) -> Any:
    times = {"start_time_unix_nano": began, "time_unix_nano": time.time_ns()}
    metrics = [_metric(family, times) for family in telemetry.registry.collect() if family.samples]
    batch: Any = {
        "resource": {"attributes": _attributes(resource.attributes)},
        "scope_metrics": [{"scope": {"name": "thumbtrio"}, "metrics": metrics}],
    }
    return ExportMetricsServiceRequest(resource_metrics=[batch])


def _metric(family: Metric, times: Mapping[str, int]) -> dict[str, Any]:
    """A Prometheus family in OTLP's shape. OpenTelemetry's dotted names take no suffix."""
    named = {"name": family.name, "description": family.documentation}
    if family.type == "histogram":
        points = [{**point, **times} for point in _histogram_points(family)]
        return named | {"histogram": {"data_points": points, **_CUMULATIVE}}
    points = [
        {"attributes": _attributes(sample.labels), "as_double": float(sample.value), **times}
        for sample in family.samples
    ]
    if family.type == "gauge":
        return named | {"gauge": {"data_points": points}}
    name = family.name if "." in family.name else f"{family.name}_total"
    return named | {
        "name": name,
        "sum": {"data_points": points, "is_monotonic": True, **_CUMULATIVE},
    }


def _histogram_points(family: Metric) -> Iterator[dict[str, Any]]:
    buckets: dict[Any, dict[float, int]] = defaultdict(dict)
    for sample in family.samples:
        labels = {name: value for name, value in sample.labels.items() if name != "le"}
        up_to = buckets[tuple(labels.items())]
        if sample.name.endswith("_bucket"):
            up_to[float(sample.labels["le"])] = int(sample.value)
        elif sample.name.endswith("_sum"):  # It follows its buckets.
            yield {
                "attributes": _attributes(labels),
                "explicit_bounds": list(up_to)[:-1],
                "bucket_counts": [high - low for low, high in pairwise([0, *up_to.values()])],
                "count": max(up_to.values()),
                "sum": sample.value,
            }


def _attributes(labels: Mapping[str, object]) -> list[dict[str, Any]]:
    return [{"key": key, "value": {"string_value": str(value)}} for key, value in labels.items()]
