"""The orchestrator on Omniverse: the storage queue's consumer and the Thumbnail API."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from thumbtrio.api.http import open_http_server
from thumbtrio.api.thumbnails.grpc import LISTING, grpc_routes
from thumbtrio.api.thumbnails.rest import RULES, rest_app
from thumbtrio.api.thumbnails.service import Thumbnails
from thumbtrio.consumer import Consumer
from thumbtrio.core.events import Event
from thumbtrio.omniverse import ORCHESTRATOR
from thumbtrio.omniverse.peers import Peers, open_collectors, open_peers
from thumbtrio.omniverse.settings import ServeSettings
from thumbtrio.pipeline.announcer import open_announcer
from thumbtrio.pipeline.orchestrator import Orchestrator
from thumbtrio.pipeline.queues import Queues
from thumbtrio.rpc.server import open_server
from thumbtrio.runtime.tasks import until
from thumbtrio.telemetry import EVERY_INTERFACE, Monitor
from thumbtrio.telemetry.probes import probe_routes
from thumbtrio.telemetry.requests import observed_app, observed_routes
from thumbtrio.telemetry.traces import Telemetry

log = logging.getLogger(__name__)

# With the drain's 30 s and three flushes of 2 s, both servers fit the 45 s that a pod gets.
_REQUEST_GRACE = 3


async def serve(settings: ServeSettings, shutdown: trio.Event) -> None:
    """Runs until `shutdown`, and then finishes the work in progress."""
    if settings.development_mode:
        log.warning("[STARTUP] DEVELOPMENT_MODE has no effect: every answer comes from storage")
    if not settings.events.notifications.publisher_endpoint:
        log.warning("[STARTUP] Without NOTIFICATIONS_EVENT_AGGREGATION_ENDPOINT, no job is queued")
    events, monitor = settings.events, Monitor(shutdown)
    telemetry = Telemetry(monitor)
    async with (
        open_peers(settings.peers, events.notifications, telemetry) as peers,
        open_collectors(peers, telemetry, settings.telemetry, ORCHESTRATOR),
        open_announcer(peers.broker) as publish_later,
    ):

        def announce(event: Event) -> None:
            if events.notifications.publisher_endpoint:
                with telemetry.span("thumbnail.association_event"):
                    publish_later(event)

        orchestrator = Orchestrator(
            layout=settings.thumbnails.layout,
            eligibility=settings.thumbnails.eligibility,
            stores=peers.stores(announce),
            publisher=peers.broker,
            observer=telemetry,
        )
        thumbnails = Thumbnails(
            orchestrator=orchestrator,
            prefixes=events.prefixes or (),
            verifier=settings.tokens.verifier(settings.peers.channels.tls_context()),
            stores_for=lambda token: peers.caller(token, announce),
        )
        credentials, run = peers.channels.credentials, shutdown.wait
        if events.role.consumes:
            subscription = orchestrator.subscription(Queues(thumbnails.prefixes))
            consumer = Consumer(
                peers.broker,
                subscription,
                settings.consume,
                credentials=credentials,
                shutdown=shutdown,
            )
            monitor.consumers, run = [consumer], consumer.run
        else:
            monitor.consumers = []
            log.info("[STARTUP] Event consumption is off")

        async with until(shutdown):
            await credentials.wait_ready()
        # The API outlasts the drain, since draining workers still associate through it.
        async with _open_servers(thumbnails, settings, peers, monitor, telemetry):
            await run()


@asynccontextmanager
async def _open_servers(
    thumbnails: Thumbnails,
    settings: ServeSettings,
    peers: Peers,
    monitor: Monitor,
    telemetry: Telemetry,
) -> AsyncIterator[None]:
    routes = observed_routes(grpc_routes(thumbnails), telemetry)
    app = rest_app(
        thumbnails,
        lambda: not monitor.shutdown.is_set(),
        more_routes=probe_routes(monitor, telemetry),
        cors_origins=settings.cors_origins or () if settings.cors else None,
    )
    bridge, port, grace = peers.channels.bridge, settings.rest.port, _REQUEST_GRACE
    async with (
        open_server(bridge, routes, *settings.grpc, listings=[LISTING], grace=grace),
        open_http_server(observed_app(app, telemetry), EVERY_INTERFACE, port, RULES, grace=grace),
    ):
        log.info("[STARTUP] REST is on port %d, and gRPC on %s", port, settings.grpc)
        yield
