"""Where logs, traces and metrics go. The sampler and the resource read their own variables."""

from collections.abc import Mapping

import attrs

from thumbtrio.core.settings import boolean, duration, setting
from thumbtrio.rpc.endpoints import Endpoint, endpoint
from thumbtrio.telemetry.logs import log_levels


def _exports(text: str) -> bool:
    return text.lower() != "none"


@attrs.frozen(kw_only=True)
class TelemetrySettings:
    _levels: Mapping[str, int] = setting(
        log_levels,
        "A log level, or a list such as `warn,thumbtrio.consumer=debug`.",
        default="info",
        variable="RUST_LOG",
    )
    _logs: bool = setting(
        _exports, "`none` turns logs off.", default="console", variable="OTEL_LOGS_EXPORTER"
    )
    _collector: Endpoint | None = setting(
        endpoint,
        "An OTLP/gRPC collector for traces and metrics.",
        variable="OTEL_EXPORTER_OTLP_ENDPOINT",
    )
    _trace_collector: Endpoint | None = setting(
        endpoint, "The same, for traces alone.", variable="OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"
    )
    _metric_collector: Endpoint | None = setting(
        endpoint, "The same, for metrics alone.", variable="OTEL_EXPORTER_OTLP_METRICS_ENDPOINT"
    )
    _traces: bool = setting(
        _exports, "`none` exports no traces.", default="otlp", variable="OTEL_TRACES_EXPORTER"
    )
    _metrics: bool = setting(
        _exports, "`none` exports no metrics.", default="otlp", variable="OTEL_METRICS_EXPORTER"
    )
    _disabled: bool = setting(
        boolean, "Export neither. Logs go on.", default="false", variable="OTEL_SDK_DISABLED"
    )
    trace_interval: float = setting(
        duration("ms"),
        "How often to export spans.",
        default="5s",
        variable="OTEL_BSP_SCHEDULE_DELAY",
    )
    metric_interval: float = setting(
        duration("ms"),
        "How often to export metrics.",
        default="60s",
        variable="OTEL_METRIC_EXPORT_INTERVAL",
    )

    @property
    def levels(self) -> Mapping[str, int]:
        return self._levels if self._logs else log_levels("off")

    @property
    def trace_collector(self) -> Endpoint | None:
        wanted = self._traces and not self._disabled
        return self._trace_collector or self._collector if wanted else None

    @property
    def metric_collector(self) -> Endpoint | None:
        wanted = self._metrics and not self._disabled
        return self._metric_collector or self._collector if wanted else None
