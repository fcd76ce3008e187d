"""Spans, and the W3C context that carries a trace through calls and events."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from thumbtrio.core.addresses import without_query
from thumbtrio.core.events import text_field
from thumbtrio.core.redaction import without_user_info
from thumbtrio.pipeline.observer import Report
from thumbtrio.telemetry.metrics import Metrics

_W3C = TraceContextTextMapPropagator()
_MAX_TRACEPARENT, _MAX_TRACESTATE = 64, 512


class Telemetry(Metrics):
    """Metrics and traces. Without a `tracer` it records no spans, but passes contexts on."""

    tracer: trace.Tracer | None = None

    def span(
        self,
        name: str,
        parent: Mapping[str, Any] | None = None,
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
    ) -> AbstractContextManager[Any]:
        carrier = _carrier(parent)
        if self.tracer:
            context = _W3C.extract(carrier) if carrier else None
            return self.tracer.start_as_current_span(name, context, kind, record_exception=False)
        if carrier:
            return trace.use_span(trace.get_current_span(_W3C.extract(carrier)))
        return nullcontext(trace.INVALID_SPAN)

    def trace_context(self) -> Mapping[str, str]:
        carrier: dict[str, str] = {}
        _W3C.inject(carrier)
        return carrier

    def job_ended(self, report: Report) -> None:
        super().job_ended(report)
        _annotate(report)

    def sweep_ended(self, report: Report) -> None:
        super().sweep_ended(report)
        _annotate(report)


def _carrier(message: Mapping[str, Any] | None) -> dict[str, str]:
    if not 0 < len(traceparent := text_field(message, "traceparent")) <= _MAX_TRACEPARENT:
        return {}
    if 0 < len(tracestate := text_field(message, "tracestate")) <= _MAX_TRACESTATE:
        return {"traceparent": traceparent, "tracestate": tracestate}
    return {"traceparent": traceparent}


def _annotate(report: Report) -> None:
    if (span := trace.get_current_span()).is_recording():
        span.set_attribute("thumbnail.source", without_user_info(without_query(report.source)))
        span.set_attribute("thumbnail.result", report.result.name.lower())
        if report.reason:
            span.set_status(trace.StatusCode.ERROR, report.reason)
