"""Traces and metrics as a collector gets them, and logs as a parser does."""

import json
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2, metrics_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from tests.service.running import ROOT, free_ports
from tests.support import eventually, picture
from thumbtrio.telemetry.logs import log_levels

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"


class Collector:
    """`spans` and `metrics` are by service; a metric's latest export replaces the one before."""

    def __init__(self):
        self.spans, self.metrics, self.headers = {}, {}, set()

    def Export(self, request, context):
        self.headers |= dict(context.invocation_metadata()).keys()
        if hasattr(request, "resource_spans"):
            for batch in request.resource_spans:
                self.spans.setdefault(service(batch), []).extend(batch.scope_spans[0].spans)
            return trace_service_pb2.ExportTraceServiceResponse()
        (batch,) = request.resource_metrics
        self.metrics[service(batch)] = {one.name: one for one in batch.scope_metrics[0].metrics}
        return metrics_service_pb2.ExportMetricsServiceResponse()


def attributes(holder):
    return {pair.key: pair.value.string_value for pair in holder.attributes}


def service(batch):
    named = attributes(batch.resource)
    return f"{named['service.namespace']}/{named['service.name']}"


@pytest.fixture
def collector():
    collector, server = Collector(), grpc.server(ThreadPoolExecutor(4))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, server)
    metrics_service_pb2_grpc.add_MetricsServiceServicer_to_server(collector, server)
    collector.endpoint = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield collector
    server.stop(None)


def publish(peers, name, content, **context):
    peers.storage.announce = lambda *_: None
    identity = peers.storage.put(ROOT + name, content)
    message = {"resource_address": ROOT + name, "resource_identity": identity, **context}
    peers.notification.publish("omni.storage.created", message, ROOT + name)
    return identity


@pytest.mark.slow
def test_one_trace_runs_from_the_storage_event_to_the_association(deployment, peers, collector):
    serve, worker = deployment.both(
        OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=collector.endpoint,
        OTEL_EXPORTER_OTLP_METRICS_ENDPOINT=collector.endpoint,
        OTEL_TRACES_SAMPLER="parentbased_traceidratio",
        OTEL_TRACES_SAMPLER_ARG="0",
        OTEL_SERVICE_NAME="ignored",
    )
    publish(peers, "a.png", picture(), traceparent=TRACEPARENT, tracestate="k=v")
    publish(peers, "unsampled.png", picture())
    deployment.wait_idle()
    serve.http.request("BREW", "/made/up")
    assert [worker.stop(), serve.stop()] == [0, 0]

    spans = [span for batch in collector.spans.values() for span in batch]
    assert {(span.trace_id.hex(), span.trace_state) for span in spans} == {(TRACE, "k=v")}
    names = {span.span_id.hex(): span.name.rpartition("/")[2] for span in spans} | {PARENT: "-"}
    steps = "download", "convert", "upload", "associate"
    assert {(names[s.parent_span_id.hex()], names[s.span_id.hex()]) for s in spans} == {
        ("-", "storage.event"),
        ("storage.event", "thumbnail.generate"),
        *(("thumbnail.generate", f"thumbnail.{step}") for step in steps),
        ("thumbnail.associate", "AssociateThumbnail"),
        ("AssociateThumbnail", "thumbnail.association_event"),
    }
    assert any(TRACE in headers.get("traceparent", "") for _, headers in peers.storage.calls)
    assert "authorization" not in collector.headers

    of_worker = collector.metrics["omniverse/thumbnail-task-worker"]
    outcomes = of_worker["thumbnail_worker_outcomes_total"].sum.data_points
    assert {attributes(point)["outcome"]: point.as_double for point in outcomes} == {
        "success": 4,
        "permanent_failure": 0,
        "retryable_failure": 0,
    }
    (durations,) = of_worker["thumbnail_worker_conversion_duration_seconds"].histogram.data_points
    assert durations.explicit_bounds == [0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30]
    assert (durations.count, sum(durations.bucket_counts), len(durations.bucket_counts)) == (
        4,
        4,
        10,
    )
    of_serve = collector.metrics["omniverse/thumbnail-service"]
    (calls,) = of_serve["rpc.server.request.count"].sum.data_points
    assert (calls.as_double, attributes(calls)["rpc.method"]) == (4, "AssociateThumbnail")
    requests = map(attributes, of_serve["http.server.request.duration"].histogram.data_points)
    assert {(one["http.request.method"], one["http.route"]) for one in requests} == {
        ("GET", "/readyz"),
        ("_OTHER", "unmatched"),
    }


@pytest.mark.slow
def test_a_trace_passes_through_without_a_collector_and_into_the_logs(deployment, peers):
    _, worker = deployment.both()
    publish(peers, 'a\n{"level": "FORGED"}\x1b.png', b"text", traceparent=TRACEPARENT)
    (error, *_) = eventually(lambda: [log for log in worker.logs() if log["level"] == "ERROR"])
    assert (error["trace_id"], error["service"]) == (TRACE, "thumbnail-task-worker")
    for number, bad in enumerate([7, "00-zz", TRACEPARENT + "-" * 64]):
        identity = publish(peers, f"{number}.png", picture(), traceparent=bad, tracestate=bad)
        deployment.wait_thumbnails(f"{number}.png", identity)
    assert "FORGED" not in {log["level"] for log in worker.logs()}


def test_no_query_of_an_address_reaches_a_log(deployment, peers):
    serve, worker = deployment.both(RUST_LOG="debug")
    for name in "a.txt", "a.png":
        publish(peers, f"{name}?signature=hunter2", b"text")
    eventually(lambda: "a.txt?..." in str(serve.logs()) and "a.png?..." in str(worker.logs()))
    assert "hunter2" not in str(serve.logs() + worker.logs())


@pytest.mark.slow
def test_a_collector_that_is_down_costs_one_warning(deployment):
    (port,) = free_ports(1)
    settings = {"OTEL_METRIC_EXPORT_INTERVAL": "10", "OTEL_TRACES_EXPORTER": "none"}
    serve, _ = deployment.both(OTEL_EXPORTER_OTLP_ENDPOINT=f"127.0.0.1:{port}", **settings)
    deployment.convert("a.png")
    assert serve.stop() == 0
    assert len(serve.logs("OTLP")) == 1


@pytest.mark.parametrize(
    ("text", "levels"),
    [
        ("WARN", {"thumbtrio": "WARNING"}),
        ("loud,=,x=y", {"thumbtrio": "INFO"}),
        ("thumbnail_service::http=debug, error", {"thumbtrio": "DEBUG"}),
        ("hpack=trace,task_worker=warn", {"thumbtrio": "WARNING"}),
        ("thumbtrio::rpc=debug", {"thumbtrio": "INFO", "thumbtrio.rpc": "DEBUG"}),
    ],
)
def test_rust_log_sets_our_levels_and_nobody_elses(text, levels):
    assert {name: logging.getLevelName(level) for name, level in log_levels(text).items()} == levels


def test_a_monitor_with_no_port_imports_no_library():
    code = """
import json, sys, trio
from thumbtrio.telemetry import HealthSettings, open_monitor
async def main():
    async with open_monitor(HealthSettings(), trio.Event()):
        print(json.dumps(list(sys.modules)))
trio.run(main)
"""
    loaded = set(json.loads(subprocess.check_output([sys.executable, "-c", code])))
    assert "trio" in loaded
    assert not loaded & {"prometheus_client", "starlette", "hypercorn", "opentelemetry"}
