"""A span and the reference's metrics for each REST and gRPC request."""

from collections.abc import Sequence
from http import HTTPMethod
from typing import Any

import attrs
import trio
from opentelemetry.trace import SpanKind, StatusCode
from prometheus_client import Counter, Histogram
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.rpc.routes import Route, ServerStream
from thumbtrio.telemetry.traces import Telemetry

_HTTP = (
    "http.request.method",
    "http.route",
    "http.response.status_code",
    "network.protocol.version",
)
_RPC = ("rpc.service", "rpc.method", "rpc.grpc.status_code")
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_BYTES = tuple(4**power for power in range(3, 12))


def observed_app(app: ASGIApp, telemetry: Telemetry) -> ASGIApp:
    shared: dict[str, Any] = {"labelnames": _HTTP, "registry": telemetry.registry}
    count = Counter("http.server.request.count", "Requests.", **shared)
    errors = Counter("http.server.request.errors", "Requests refused or failed.", **shared)
    duration = Histogram("http.server.request.duration", "Seconds.", buckets=_SECONDS, **shared)
    size_in = Histogram("http.server.request.body.size", "Bytes.", buckets=_BYTES, **shared)
    size_out = Histogram("http.server.response.body.size", "Bytes.", buckets=_BYTES, **shared)

    async def observed(scope: Scope, receive: Receive, send: Send) -> None:
        began, status, received, sent = trio.current_time(), 500, 0, 0

        async def counting_receive() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            return message

        async def counting_send(message: Message) -> None:
            nonlocal status, sent
            status, sent = message.get("status", status), sent + len(message.get("body", b""))
            await send(message)

        # Labels come only from closed sets, so that no caller can make them grow.
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "_OTHER"
        with telemetry.span(method, Headers(scope=scope), SpanKind.SERVER) as span:
            try:
                await app(scope, counting_receive, counting_send)
            finally:
                route = getattr(scope.get("route"), "path", "unmatched")
                version = "2" if scope["http_version"] == "2" else "1.1"
                labels = method, route, status, version
                span.update_name(f"{method} {route}")
                _describe(span, _HTTP, labels, failed=status >= 500)
                count.labels(*labels).inc()
                if status >= 400:
                    errors.labels(*labels).inc()
                duration.labels(*labels).observe(trio.current_time() - began)
                size_in.labels(*labels).observe(received)
                size_out.labels(*labels).observe(sent)

    return observed


def observed_routes(routes: Sequence[Route], telemetry: Telemetry) -> list[Route]:
    shared: dict[str, Any] = {"labelnames": _RPC, "registry": telemetry.registry}
    count = Counter("rpc.server.request.count", "Calls.", **shared)
    errors = Counter("rpc.server.request.error.count", "Calls refused or failed.", **shared)
    buckets = [1000 * seconds for seconds in _SECONDS]
    duration = Histogram("rpc.server.duration", "Milliseconds.", buckets=buckets, **shared)

    def observed(route: Route) -> Route:
        name = route.method.path.lstrip("/")

        async def run(stream: ServerStream[Any, Any]) -> Any:
            began, status = trio.current_time(), Code.CANCELLED.value
            with telemetry.span(name, stream.metadata, SpanKind.SERVER) as span:
                try:
                    response, status = await route.run(stream), 0
                    return response
                except Exception as error:
                    status = (
                        error.code if isinstance(error, ServiceError) else Code.INTERNAL
                    ).value
                    raise
                finally:
                    labels = *name.split("/"), status
                    _describe(span, _RPC, labels, failed=status != 0)
                    count.labels(*labels).inc()
                    if status:
                        errors.labels(*labels).inc()
                    duration.labels(*labels).observe(1000 * (trio.current_time() - began))

        return attrs.evolve(route, run=run)

    return [observed(route) for route in routes]


def _describe(span: Any, names: Sequence[str], values: Sequence[object], *, failed: bool) -> None:
    span.set_attributes(dict(zip(names, values, strict=True)))
    if failed:
        span.set_status(StatusCode.ERROR)
