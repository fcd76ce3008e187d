"""Liveness, readiness and Prometheus metrics over HTTP. They need no token and act on nothing."""

from contextlib import AbstractAsyncContextManager

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route, Router

from thumbtrio.api.guard import RequestRules
from thumbtrio.api.http import HttpServer, open_http_server
from thumbtrio.telemetry import EVERY_INTERFACE, Monitor
from thumbtrio.telemetry.metrics import Metrics


def probe_routes(monitor: Monitor, metrics: Metrics) -> list[Route]:
    async def alive(_: Request) -> Response:
        # A lost broker does not count: a restart would not bring it back.
        draining = monitor.shutdown.is_set()
        return PlainTextResponse("draining", 503) if draining else PlainTextResponse("ok")

    async def ready(_: Request) -> Response:
        ready = monitor.ready()
        return PlainTextResponse("ready") if ready else PlainTextResponse("not ready", 503)

    async def scrape(_: Request) -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return [Route("/healthz", alive), Route("/readyz", ready), Route("/metrics", scrape)]


def serve_probes(
    monitor: Monitor, metrics: Metrics, port: int
) -> AbstractAsyncContextManager[HttpServer]:
    rules = RequestRules(local_only=False, max_body=0)
    app = Router(probe_routes(monitor, metrics))
    return open_http_server(app, EVERY_INTERFACE, port, rules, grace=1)
