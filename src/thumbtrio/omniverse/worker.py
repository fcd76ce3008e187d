"""The worker on Omniverse: it renders, and associates through the orchestrator's API."""

import logging

import attrs
import trio

from thumbtrio.api.thumbnails import RETIRES_HEADER
from thumbtrio.auth.credentials import FixedToken
from thumbtrio.brokers.notification import NotificationSettings
from thumbtrio.consumer import Consumer
from thumbtrio.omniverse import WORKER
from thumbtrio.omniverse.peers import Peers, open_collectors, open_peers
from thumbtrio.omniverse.settings import WorkerSettings
from thumbtrio.pipeline.layout import Layout
from thumbtrio.pipeline.policy import WritePolicy
from thumbtrio.pipeline.queues import Queues
from thumbtrio.pipeline.stores import Stores
from thumbtrio.pipeline.worker import Worker
from thumbtrio.records.associated import AssociatedRecords
from thumbtrio.records.remote import RemoteAssociations
from thumbtrio.rendering import open_render_pool
from thumbtrio.telemetry import Monitor
from thumbtrio.telemetry.probes import serve_probes
from thumbtrio.telemetry.traces import Telemetry

log = logging.getLogger(__name__)


async def work(settings: WorkerSettings, shutdown: trio.Event) -> None:
    """Runs until `shutdown`, and then finishes the work in progress."""
    monitor = Monitor(shutdown)
    telemetry = Telemetry(monitor)
    notifications = NotificationSettings(consumer_endpoint=settings.consumer_endpoint)
    async with (
        open_peers(settings.peers, notifications, telemetry) as peers,
        open_collectors(peers, telemetry, settings.telemetry, WORKER),
        open_render_pool(settings.conversions, settings.limits) as renderer,
    ):
        layout = Layout(settings.template, ()) if settings.template else None
        worker = Worker(
            stores=_stores(peers, settings),
            renderer=renderer,
            policy=WritePolicy(settings.prefixes, layout),
            read_ahead=max(16, 4 * settings.conversions),
            observer=telemetry,
        )
        consumer = Consumer(
            peers.broker,
            worker.subscription(Queues(settings.prefixes)),
            settings.consume,
            credentials=peers.channels.credentials,
            shutdown=shutdown,
        )
        monitor.consumers = [consumer]
        async with serve_probes(monitor, telemetry, settings.health.port):
            log.info("[STARTUP] Probes and metrics are on port %d", settings.health.port)
            await consumer.run()


def _stores(peers: Peers, settings: WorkerSettings) -> Stores:
    api = peers.channels.to(settings.thumbnail_api).using(headers=((RETIRES_HEADER, "true"),))
    if settings.peers.identity.anonymous:
        # The API wants a token from every caller, though it is storage that judges it.
        api = api.using(credentials=FixedToken("anonymous"))
    return attrs.evolve(
        peers.stores(), records=AssociatedRecords(RemoteAssociations(api, peers.metadata))
    )
